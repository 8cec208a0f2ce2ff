"""Which folder runs a pipeline on shared clusters. A topic's order decides, so no clock has to be right.

Its records also carry the keeper's state, so that a folder that takes over goes on from the newest, however old the
backup that it came from.
"""

import hmac
import secrets
import socket
import threading
import zlib
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from cdcctl.errors import CdcctlError, Unhealthy, Unreachable
from cdcctl.folder.files import Document
from cdcctl.folder.home import Config, JobStates
from cdcctl.tables.state import Ledger
from cdcctl.value import Value

if TYPE_CHECKING:
    from cdcctl.lifecycle.pipeline import Pipeline

_TOPIC_CONFIG = {"segment.ms": "14400000"}
_CHOICES = {"overrides", "paused", "jobs", "connectors"}
# An old backup must not bare a column that has been hidden since.
_SELECTION = ("tables", "exclude", "exclude_columns", "hash_columns")
_SIGNATURE_BYTES = 32


class State(Value):
    ledger: Ledger
    jobs: JobStates
    choices: dict[str, Any]
    selection: dict[str, Any]


class Term(Value):
    number: int
    holder: str
    place: str
    state: State | None = None


class Claim(BaseModel):
    """This folder's side. A backup leaves it out, and a copy of the folder has another inode."""

    holder: str = ""
    # Still this folder's, in case the claim that was to replace it never reached Kafka.
    earlier: str = ""
    inode: int = 0
    # False from the claim until the former holder's state is in the folder.
    caught_up: bool = False


class Fenced(CdcctlError):
    def __init__(self, place: str) -> None:
        self.place = place
        super().__init__(
            f"This pipeline is run from {place}, so this folder is fenced off.",
            "To run it from here instead, run `cdcctl up --take-over`, which stops it there.",
        )


class PrefixTaken(Unhealthy):
    def __init__(self, prefix: str, evidence: str) -> None:
        super().__init__(
            f"The prefix {prefix} is in use on these clusters: {evidence}.",
            "Give this pipeline its own CDCCTL_TOPIC_PREFIX. To move that one here, use `cdcctl backup` and `restore`.",
        )


class Lease:
    def __init__(self, pipeline: "Pipeline") -> None:
        self._pipeline = pipeline
        self._topic = pipeline.topics.lease
        self._claim = Document(pipeline.home.run / "lease.json", Claim)
        self._lock = threading.RLock()
        self._read_to = ("", 0)
        self._term: Term | None = None
        self._foreign = False

    def term(self) -> Term | None:
        """The one in force: the first claim of the highest number, with the last state that a holder wrote."""
        with self._lock:
            kafka, name = self._pipeline.kafka, self._topic
            topic = kafka.topics([name]).get(name)
            if topic is None or topic.id != self._read_to[0]:
                self._read_to, self._term, self._foreign = (topic.id if topic else "", 0), None, False
            if topic and (end := kafka.ends([name])[name]) > self._read_to[1]:
                for message in kafka.read(name, self._read_to[1]):
                    self._take(self._opened(message.value() or b""))
                    end = max(end, (message.offset() or 0) + 1)
                self._read_to = topic.id, end
            if self._foreign:
                raise PrefixTaken(self._pipeline.settings.topic_prefix, f"another pipeline holds {name}")
            return self._term

    def _take(self, record: Term | None) -> None:
        held = self._term
        if record is None:
            self._foreign |= held is None
        elif held is None or record.number > held.number or record.holder == held.holder:
            self._term = record.but(state=record.state or (held.state if held else None))

    def _signature(self, body: bytes) -> bytes:
        return hmac.digest(self._pipeline.secrets.signing.encode(), b"lease" + body, "sha256")

    def _opened(self, record: bytes) -> Term | None:
        signature, body = record[:_SIGNATURE_BYTES], record[_SIGNATURE_BYTES:]
        signed = hmac.compare_digest(signature, self._signature(body))
        return Term.model_validate_json(zlib.decompress(body)) if signed else None

    def _append(self, term: Term) -> int:
        from cdcctl.clients.kafka import Record

        body = zlib.compress(term.model_dump_json().encode())
        return self._pipeline.kafka.send(self._topic, [Record(None, self._signature(body) + body)])[0]

    def was_claimed_here(self) -> bool:
        claim = self._claim.read()
        return bool(claim.holder) and claim.inode == self._pipeline.home.run.stat().st_ino

    def _is_ours(self, term: Term) -> bool:
        claim = self._claim.read()
        return self.was_claimed_here() and term.holder in (claim.holder, claim.earlier)

    def require_no_other_holder(self) -> Term | None:
        if (term := self.term()) and not self._is_ours(term):
            raise Fenced(term.place)
        return term

    def confirm(self) -> Term:
        if (term := self.require_no_other_holder()) is None:
            raise Unhealthy(f"The topic {self._topic}, which says who runs this pipeline, is gone.", "Run `cdcctl up`.")
        return term

    def renew(self) -> None:
        """Call it before acting. It raises unless this folder still holds the pipeline, and Kafka has its state."""
        with self._lock:
            term, state = self.confirm(), self._state()
            if not self._claim.read().caught_up:
                raise Unhealthy("This folder has not finished taking the pipeline over.", "Run `cdcctl up`.")
            if state != term.state:
                offset = self._append(term.but(state=state))
                self.confirm()
                self._pipeline.kafka.trim({self._topic: offset})

    def _state(self) -> State:
        home = self._pipeline.home
        config = home.config.read()
        return State(
            ledger=home.ledger.read(),
            jobs=home.job_states.read(),
            choices=config.model_dump(mode="json", include=_CHOICES),
            selection={name: config.settings.get(name, []) for name in _SELECTION},
        )

    # A topic that was just made takes a moment to have its leader.
    @retry(retry=retry_if_exception_type(Unreachable), wait=wait_fixed(0.5), stop=stop_after_delay(20), reraise=True)
    def acquire(self, *, take_over: bool, given: Collection[str]) -> None:
        """`given` names the settings that this command was given, which win over the former holder's."""
        home = self._pipeline.home
        self._pipeline.kafka.ensure_topics({self._topic: _TOPIC_CONFIG})
        former = self.term() if take_over else self.require_no_other_holder()
        earlier = former.holder if former and self._is_ours(former) else ""
        # Each start is a new term, which fences off even an image of this very disk.
        if not (earlier and self._pipeline.is_running()):
            self._pipeline.runtime.close()
            holder, place = secrets.token_hex(8), f"{socket.gethostname()}:{home.path}"
            caught_up = bool(earlier) and self._claim.read().caught_up
            self._claim.save(Claim(holder=holder, earlier=earlier, inode=home.run.stat().st_ino, caught_up=caught_up))
            self._append(Term(number=former.number + 1 if former else 1, holder=holder, place=place))
        state = self.confirm().state
        if not self._claim.read().caught_up:
            if state:
                self._adopt(state, given)
            self._claim.save(self._claim.load().model_copy(update={"caught_up": True}))
        home.fenced.unlink(missing_ok=True)

    def _adopt(self, state: State, given: Collection[str]) -> None:
        home = self._pipeline.home
        ledger, done_here = state.ledger.model_copy(deep=True), [entry.purge for entry in home.ledger.read().entries]
        for entry in ledger.entries:
            # This folder's warehouse is from before the purge.
            if entry.purge and entry.purge not in done_here:
                entry.restart_purge(entry.purge)
        home.ledger.save(ledger)
        home.job_states.save(state.jobs)
        chosen = Config.model_validate(state.choices)
        with home.editing() as config:
            for name in _CHOICES:
                setattr(config, name, getattr(chosen, name))
            config.settings |= {name: value for name, value in state.selection.items() if name not in given}
