"""How long the state waits, and how often it does its chores."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Timings:
    """All in seconds. A timeout is for one lock or reply, and a deadline is for a whole job, queueing included."""

    admission_timeout: float = 0.8
    admission_deadline: float = 1
    timeout: float = 2
    deadline: float = 15
    report_deadline: float = 30
    flush_interval: float = 0.2
    retry_interval: float = 0.5
    sweep_interval: float = 5
    # A slot can be freed on another worker just after its reply was sent, so a refusal is tried again first.
    admission_retries: tuple[float, ...] = (0.005, 0.015, 0.03, 0.07, 0.13)
