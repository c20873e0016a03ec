"""The host gate of several machines, on Redis or Valkey.

Only durations cross the wire, and the server adds them to its own clock, so the machines' clocks need not agree.
"""

from collections.abc import Sequence
from urllib.parse import urlsplit

import msgspec

from crawl_pipeline.errors import BadInput, OwnFault
from crawl_pipeline.storage.gate.turns import Gate, Refusal, Rest, TurnRequest

#: Starts every key. The number is the format's version, and the braces keep the keys on one node of a cluster.
PREFIX = "{crawl-pipeline:gate:1}:"
_RETRIES = 4
_TIMEOUT = 3.0

# turns: 'h:' host -> its turn, and 's:' site or 'a:' address -> how many turns it has.
# expiries, rests: hosts by the time at which their turn or rest ends. An address rests as '@' and itself.
# The answer has a number for each request: 0 granted, -1 busy, or else the seconds that the host still rests.
SCRIPT = """
local turns, expiries, rests, steady, last_trade = unpack(KEYS)
local number, token, holder, per_site, per_address, reclaim, given, requests = unpack(cmsgpack.unpack(ARGV[1]))

-- A trade that arrives twice, because its answer was lost, takes effect once.
local last = redis.call('HMGET', last_trade, 'number', 'answer')
if last[1] and tonumber(last[1]) >= number then return last[2] end

local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

-- If the server's clock is set back, ours goes on from where it was.
local latest, ahead = unpack(redis.call('HMGET', steady, 'latest', 'ahead'))
ahead = math.max(tonumber(ahead) or 0, (tonumber(latest) or 0) - now)
now = now + ahead
redis.call('HSET', steady, 'latest', now, 'ahead', ahead)

local function turn_of(host)
    local packed = redis.call('HGET', turns, 'h:' .. host)
    if packed then return cmsgpack.unpack(packed) end
end

local function rest_of(name)
    return tonumber(redis.call('ZSCORE', rests, name) or 0)
end

local function count(field, step)
    if field and redis.call('HINCRBY', turns, field, step) <= 0 then redis.call('HDEL', turns, field) end
end

local function full(field, cap)
    return field and cap > 0 and tonumber(redis.call('HGET', turns, field) or 0) >= cap
end

local function free(host, turn)
    redis.call('HDEL', turns, 'h:' .. host)
    redis.call('ZREM', expiries, host)
    count(turn.site, '-1')
    count(turn.address, '-1')
end

local held = redis.call('ZRANGEBYSCORE', expiries, '-inf', reclaim and '+inf' or now, 'WITHSCORES')
for i = 1, #held, 2 do
    local host, expires = held[i], tonumber(held[i + 1])
    local turn = turn_of(host)
    if not turn then
        redis.call('ZREM', expiries, host)
    elseif expires <= now or (turn.holder == holder and turn.token ~= token) then
        free(host, turn)
        redis.call('ZADD', rests, 'GT', math.min(expires, now) + turn.delay, host)
    end
end

for _, rest in ipairs(given) do
    local host, seconds, ends = unpack(rest)
    local turn = ends and turn_of(host)
    if turn and turn.token == token then free(host, turn) end
    if seconds > 0 then redis.call('ZADD', rests, 'GT', now + seconds, host) end
end
redis.call('ZREMRANGEBYSCORE', rests, '-inf', now)

local answers = {}
for i, request in ipairs(requests) do
    local host, site, address = request.host, 's:' .. request.site, request.address and 'a:' .. request.address
    local rest = math.max(rest_of(host), address and rest_of('@' .. request.address) or 0)
    if rest > 0 then
        answers[i] = rest - now
    elseif redis.call('HEXISTS', turns, 'h:' .. host) == 1 or full(site, per_site) or full(address, per_address) then
        answers[i] = '-1'
    else
        local turn = {token = token, holder = holder, delay = request.delay, site = site, address = address}
        redis.call('HSET', turns, 'h:' .. host, cmsgpack.pack(turn))
        redis.call('ZADD', expiries, now + request.hold, host)
        count(site, '1')
        count(address, '1')
        answers[i] = '0'
    end
end

local answer = table.concat(answers, ' ')
redis.call('HSET', last_trade, 'number', number, 'answer', answer)
redis.call('EXPIRE', last_trade, '600')
return answer
"""


class RedisGate(Gate):
    """Makes each trade one call of `SCRIPT`."""

    def __init__(self, url: str, holder: str, per_site: int, per_address: int) -> None:
        super().__init__(holder, per_site, per_address)
        try:
            import redis
            from redis.backoff import ExponentialBackoff
            from redis.retry import Retry
        except ImportError:
            raise BadInput(
                "`operations.gate` needs the `cluster` extra. Install it: pip install 'crawl-pipeline[cluster]'"
            ) from None
        try:
            self._redis = redis.Redis.from_url(
                url,
                socket_timeout=_TIMEOUT,
                socket_connect_timeout=_TIMEOUT,
                retry=Retry(ExponentialBackoff(cap=1.0, base=0.05), _RETRIES),
            )
            parts = urlsplit(url)
        except ValueError:
            raise BadInput("`operations.gate` must be a URL like redis://host:6379/0, or rediss:// for TLS.") from None
        self._server = parts.netloc.rpartition("@")[2] or parts.path
        self._errors = redis.exceptions
        self._script = self._redis.register_script(SCRIPT)
        self._keys = [PREFIX + name for name in ("turns", "expiries", "rests", "clock", f"last-trade:{self._token}")]
        self._trades = 0
        # A wrong URL is best reported before any work starts.
        self._run([], [], reclaim=False)

    def _trade(self, rests: Sequence[Rest], requests: Sequence[TurnRequest], now: float) -> list[Refusal | None]:
        answers = self._run([(host, until - now, ends) for host, until, ends in rests], requests, reclaim=False)
        return [None if wait == 0 else Refusal(now + max(wait, 0), busy=wait < 0) for wait in map(float, answers)]

    def reclaim(self) -> None:
        self._run([], [], reclaim=True)

    def close(self) -> None:
        self._redis.close()

    def _run(self, rests: Sequence[Rest], requests: Sequence[TurnRequest], reclaim: bool) -> list[bytes]:
        self._trades += 1
        who = (self._trades, str(self._token), self._holder, self._per_site, self._per_address)
        try:
            answer: bytes = self._script(self._keys, [msgspec.msgpack.encode((*who, reclaim, rests, requests))])
        except self._errors.AuthenticationError:
            problem = "refuses the password. Correct it in `operations.gate`"
        except (self._errors.ConnectionError, self._errors.TimeoutError):
            problem = "cannot be reached. Check the server, the network and `operations.gate`"
        except self._errors.RedisError as error:
            problem = f"failed ({str(error)[:200]}). It must be a writable Redis 6.2 or later, or Valkey; check it"
        else:
            return answer.split()
        raise OwnFault(f"The host gate at {self._server} {problem}, then try again.")
