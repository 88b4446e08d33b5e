"""The JSON that admin calls carry."""

from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, Field, TypeAdapter, ValidationError, model_validator

from offloader.catalog.cursors import PROPERTY
from offloader.gateway.admin.call import Call, RefusedError
from offloader.gateway.admin.upstream import refusal
from offloader.positions import EARLIEST, LATEST, Position

T = TypeVar("T")

Properties = dict[str, str | int | float | bool | None]


class ResetCursorData(BaseModel):
    """A message id, under the name that Pulsar's admin API has for it."""

    ledger: int = Field(0, alias="ledgerId", ge=-(2**63), lt=2**63)
    entry: int = Field(0, alias="entryId", ge=-(2**63), lt=2**63)
    partition: int = Field(-1, alias="partitionIndex")
    batch_index: int = Field(-1, alias="batchIndex")
    excluded: bool = False
    properties: Properties | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, given: Any) -> Any:
        if given in ("earliest", "latest"):
            return json_of(EARLIEST if given == "earliest" else LATEST)
        return given

    @property
    def position(self) -> Position:
        return EARLIEST if self.ledger < 0 else Position(self.ledger, self.entry)


_MESSAGE_ID: TypeAdapter[ResetCursorData | None] = TypeAdapter(ResetCursorData | None)
_PROPERTIES: TypeAdapter[Properties | None] = TypeAdapter(Properties | None)


def json_of(position: Position) -> dict[str, Any]:
    return {"ledgerId": position.ledger, "entryId": position.entry}


def position_in_reply(reply: httpx.Response) -> Position:
    return ResetCursorData.model_validate(reply.json()).position


def id_in(call: Call, default: Position | None = None) -> ResetCursorData:
    found = _parse(call, _MESSAGE_ID, "a message id")
    if found is None and default is None:
        raise RefusedError(refusal(httpx.codes.BAD_REQUEST, "The body must be a message id."))
    found = found or ResetCursorData.model_validate(json_of(default or LATEST))
    _refuse_our_property(found.properties or {})
    return found


def properties_in(call: Call) -> Properties:
    found = _parse(call, _PROPERTIES, "an object of properties") or {}
    _refuse_our_property(found)
    return found


def _parse(call: Call, kind: TypeAdapter[T], what: str) -> T:
    try:
        return kind.validate_json(call.request.body.strip() or b"null")
    except ValidationError as error:
        reason = f"The body must be {what} in JSON. {error.errors()[0]['msg']}."
        raise RefusedError(refusal(httpx.codes.BAD_REQUEST, reason)) from None


def _refuse_our_property(properties: Properties) -> None:
    if PROPERTY in properties:
        reason = f"The property {PROPERTY} is the gateway's own. Leave it out: it is kept."
        raise RefusedError(refusal(httpx.codes.BAD_REQUEST, reason))
