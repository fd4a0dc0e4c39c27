from tinyship_service.rollouts import coordinator


def test_ended_rollouts_are_recounted_a_few_at_a_time_and_a_running_one_always(field):
    field.on_version_1(1)
    field.publish("3")
    ended = []
    for _ in range(coordinator.ENDED_A_STEP + 1):
        ended.append(field.start("2"))
        field.steer(ended[-1], "rollback")
    running = field.start("3")
    field.bench.clock.advance(60)

    def counted():
        coordinator.step(field.bench.server)
        return {
            number for number in (*ended, running) if field.bench.call("GET", f"/rollouts/{number}/history")
        }

    assert counted() == {running, *ended[1:]}
    assert counted() == {running, *ended}
