from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.servers import free_port, until
from tinyship_worker.broker import Broker, BrokerError
from tinyship_worker.jobs import DeltaJob, JobFailed


def message(number):
    return JobFailed(id=str(number), reason="é" * 2000)


def test_messages_arrive_in_order_and_once(broker):
    assert broker.receive(0.01) == []
    sent = [message(number) for number in range(5)]
    for each in sent:
        broker.post(each)
    received = []
    until(lambda: received.extend(broker.receive(1)) or len(received) == 5)
    assert received == sent
    assert broker.receive(0.01) == []


def test_two_readers_and_two_writers_lose_and_repeat_nothing(location):
    received = []

    def write(numbers):
        with closing(Broker(location)) as broker:
            for number in numbers:
                broker.post(message(number))

    def read():
        with closing(Broker(location)) as broker:
            until(lambda: received.extend(broker.receive(0.05)) or len(received) >= 400, pause=0)

    with ThreadPoolExecutor(4) as pool:
        work = [pool.submit(read), pool.submit(read), *(pool.submit(write, range(n, 400, 2)) for n in (0, 1))]
    assert [future.exception() for future in work] == [None] * 4
    assert sorted(int(each.id) for each in received) == list(range(400))


def test_an_unreadable_message_costs_no_other(broker, caplog):
    with broker.app.producer_or_acquire() as producer:
        producer.publish({"kind": "unheard of"}, routing_key="tinyship.answers")
    broker.post(message(1))
    assert until(lambda: broker.receive(1)) == [message(1)]
    assert "cannot be read" in caplog.text


@pytest.mark.parametrize("location", ["folder"], indirect=True)
def test_what_a_power_cut_left_in_the_folder_is_passed_over(broker, tmp_path):
    broker.post(message(1))
    for name in ("0-empty.json", "0-half.draft"):
        (tmp_path / "queue" / "tinyship.answers" / name).touch()
    assert broker.receive(5) == [message(1)]


@pytest.mark.parametrize("location", ["redis"], indirect=True)
def test_the_same_broker_works_again_after_redis_was_wiped(broker, redis):
    broker.post(message(1))
    assert broker.receive(5) == [message(1)]
    redis.stop()
    for call in (lambda: broker.post(message(2)), lambda: broker.receive(1)):
        with pytest.raises(BrokerError, match="cannot be reached"):
            call()
    redis.start()
    broker.post(message(3))
    assert broker.receive(5) == [message(3)]


def test_an_error_does_not_show_the_password():
    with closing(Broker(f"redis://:hidden@127.0.0.1:{free_port()}")) as broker:
        with pytest.raises(BrokerError) as caught:
            broker.send(DeltaJob(id="1", sha256="0" * 64))
        assert "hidden" not in str(caught.value)


def test_another_kind_of_broker_is_refused():
    with pytest.raises(BrokerError, match="folder, or a redis"):
        Broker("amqp://localhost")
