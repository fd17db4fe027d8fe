"""Hidden quotas, in the forms that OCI's might take. A refusal says neither which one was hit nor when it lifts."""

import math
from collections import deque
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal, Self, assert_never

PENALTY_STRIKES = 10  # refusals within `PENALTY_SPAN` that count as retrying fast
PENALTY_SPAN = 2.0
QUOTA_SHAPE: dict[str, Any] = {
    **dict.fromkeys(("limit", "window", "burst", "swing", "penalty"), float),
    **dict.fromkeys(("kind", "unit", "model"), str),
}


@dataclass(frozen=True)
class Quota:
    """So many requests or tokens in a window, for each model that matches."""

    limit: float
    kind: Literal["bucket", "fixed", "sliding"] = "bucket"
    unit: Literal["requests", "tokens"] = "requests"
    window: float = 60
    """Seconds. Fixed windows and swings count from the model's first call."""
    burst: float = 0
    """What a bucket holds. Default: `limit`."""
    swing: float = 0
    """After so many seconds the quota halves, after as many more it doubles again, and so on."""
    penalty: float = 0
    """Seconds for which a caller that retries fast is refused everything."""
    model: str = "*"

    def __post_init__(self) -> None:
        if self.kind not in ("bucket", "fixed", "sliding"):
            raise ValueError(f"kind must be bucket, fixed or sliding, not {self.kind!r}")
        if self.unit not in ("requests", "tokens"):
            raise ValueError(f"unit must be requests or tokens, not {self.unit!r}")
        for name in ("limit", "window"):
            if not 0 < getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be above 0")
        for name in ("burst", "swing", "penalty"):
            if not 0 <= getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be 0 or more")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads `600,kind=sliding`: the limit, and then any other fields."""
        fields: dict[str, Any] = {}
        for part in filter(str.strip, text.split(",")):
            name, _, value = (piece.strip() for piece in part.rpartition("="))
            name = name or "limit"
            if name not in QUOTA_SHAPE:
                raise ValueError(f"{name!r} is not one of {', '.join(QUOTA_SHAPE)}")
            if name in fields:
                raise ValueError(f"{name} is given twice")
            try:
                fields[name] = QUOTA_SHAPE[name](value)
            except ValueError:
                raise ValueError(f"{name} must be a number, not {value!r}") from None
        if "limit" not in fields:
            raise ValueError("it needs a limit, as in 600,kind=sliding")
        return cls(**fields)

    def scale_at(self, elapsed: float) -> float:
        return 0.5 if self.swing and elapsed // self.swing % 2 else 1


class _Meter:
    """One model's use of one quota."""

    def __init__(self, quota: Quota, now: float) -> None:
        self._quota = quota
        self._began = self._last_seen = now
        self._level = quota.burst or quota.limit
        self._spent: deque[tuple[float, int]] = deque()  # when each amount leaves the window
        self._used = 0
        self._refusals: deque[float] = deque(maxlen=PENALTY_STRIKES)
        self._blocked_until = -math.inf

    def has_room(self, amount: int, now: float) -> bool:
        quota = self._quota
        scale = quota.scale_at(now - self._began)
        if quota.kind == "bucket":
            refill = (now - self._last_seen) * scale * quota.limit / quota.window
            room = self._level = min(self._level + refill, scale * (quota.burst or quota.limit))
            self._last_seen = now
        else:
            while self._spent and self._spent[0][0] <= now:
                self._used -= self._spent.popleft()[1]
            room = scale * quota.limit - self._used
        return amount <= room and now >= self._blocked_until

    def spend(self, amount: int, now: float) -> None:
        window = self._quota.window
        match self._quota.kind:
            case "bucket":
                self._level -= amount
                return
            case "fixed":
                self._spent.append((now + window - (now - self._began) % window, amount))
            case "sliding":
                self._spent.append((now + window, amount))
            case other:
                assert_never(other)
        self._used += amount

    def refuse(self, now: float) -> None:
        self._refusals.append(now)
        if len(self._refusals) == PENALTY_STRIKES and now - self._refusals[0] < PENALTY_SPAN:
            self._blocked_until = now + self._quota.penalty


class QuotaMeters:
    """What each model has used of each quota."""

    def __init__(self) -> None:
        self._meters: dict[tuple[Quota, str], _Meter] = {}

    def admit(self, quotas: list[Quota], model: str, tokens: int, now: float) -> bool:
        """A call is charged to every quota, or refused and charged to none."""
        charges = []
        for quota in dict.fromkeys(quotas):
            if fnmatchcase(model, quota.model):
                if (quota, model) not in self._meters:
                    self._meters[quota, model] = _Meter(quota, now)
                charges.append((self._meters[quota, model], tokens if quota.unit == "tokens" else 1))
        admitted = all(meter.has_room(amount, now) for meter, amount in charges)
        for meter, amount in charges:
            if admitted:
                meter.spend(amount, now)
            else:
                meter.refuse(now)
        return admitted
