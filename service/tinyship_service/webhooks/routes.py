from fastapi import APIRouter

from tinyship_service.shapes import Name
from tinyship_service.web import Admin, TheServer
from tinyship_service.webhooks import receivers

router = APIRouter(prefix="/webhooks", tags=["webhooks"])


@router.post("")
def add_webhook(server: TheServer, caller: Admin, new: receivers.NewWebhook) -> receivers.CreatedWebhook:
    """Send verdicts and rollout events to an address, from now on."""
    return receivers.add(server, caller.actor, new)


@router.get("")
def list_webhooks(server: TheServer, _: Admin) -> list[receivers.Webhook]:
    with server.read() as session:
        return receivers.listing(session)


@router.delete("/{name}")
def remove_webhook(server: TheServer, caller: Admin, name: Name) -> receivers.Webhook:
    with server.write(caller.actor) as tx:
        return receivers.remove(tx, name)
