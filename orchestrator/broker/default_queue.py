"""Moves starts that were sent with no queue from Celery's default queue to ours.

Other applications may use that queue. Their messages are only read, inside Redis, and stay where they are.
"""

import time

import redis

from ledgerflow.orchestrator.broker import names

DEFAULT_QUEUE = "celery"
PAGE = 100
UNACKED_SECONDS = 60
# kombu keeps a list for each step of priority.
_LISTS = [DEFAULT_QUEUE, *(f"{DEFAULT_QUEUE}\x06\x16{step}" for step in (3, 6, 9))]

_OUR_TASK = r"""
local prefix = ARGV[1]
-- The name of the task in a message, if it is one of ours. An entry of `unacked` has the message as its first item.
local function our_task(text)
    if not string.find(text, '"' .. prefix, 1, true) then return nil end
    local ok, task = pcall(function()
        local data = cjson.decode((string.gsub(text, '\\u[dD]', '\\u0')))  -- cjson refuses half an emoji.
        return (data[1] or data).headers.task
    end)
    if ok and type(task) == 'string' and string.sub(task, 1, #prefix) == prefix then return task end
end
"""
# Looks at one page, ARGV[2] messages from the old end. Returns how many it moved and how many it left.
_MOVE_QUEUED = f"""{_OUR_TASK}
if redis.call('TYPE', KEYS[1]).ok ~= 'list' then return {{0, 0}} end
local page, moved = redis.call('LRANGE', KEYS[1], -ARGV[2] - {PAGE}, -ARGV[2] - 1), 0
for i = #page, 1, -1 do
    if our_task(page[i]) then
        redis.call('LPUSH', KEYS[2], page[i])
        moved = moved + redis.call('LREM', KEYS[1], -1, page[i])
    end
end
return {{moved, #page - moved}}
"""
# Version 0.1.0 kept the messages that it had taken under kombu's default keys. The ledger resends all but the starts.
_MOVE_UNACKED = f"""{_OUR_TASK}
if redis.call('TYPE', KEYS[1]).ok ~= 'hash' then return '0' end
local cursor, page = unpack(redis.call('HSCAN', KEYS[1], ARGV[2], 'COUNT', {PAGE}))
for i = 1, #page, 2 do
    local task = our_task(page[i + 1])
    if task == '{names.START_TASK}' then redis.call('LPUSH', KEYS[3], string.match(page[i + 1], '{{.*}}')) end
    if task then
        redis.call('HDEL', KEYS[1], page[i])
        redis.call('ZREM', KEYS[2], page[i])
    end
end
return cursor
"""


class DefaultQueue:
    def __init__(self, client: redis.Redis) -> None:
        self._client = client
        self._move_queued, self._move_unacked = map(client.register_script, (_MOVE_QUEUED, _MOVE_UNACKED))
        self._skip = dict.fromkeys(_LISTS, 0)  # How far past others' messages the search of each list has come.
        self._unacked_cursor, self._unacked_due = 0, 0.0
        self._woken = False

    def collect(self, seconds: float) -> None:
        """Move a page of starts, or else wait that long for more."""
        self._collect_unacked()
        moved = left = 0
        if self._client.exists(*_LISTS):
            moved, left = map(sum, zip(*map(self._collect_list, _LISTS), strict=True))
        woken, self._woken = self._woken, False
        if moved:
            return
        if left or woken:
            time.sleep(seconds)  # The queue is in use, and each of its messages would wake us.
        else:
            # From one end to the same end: this waits for a message and leaves the list as it is.
            first = self._client.blmove(DEFAULT_QUEUE, DEFAULT_QUEUE, seconds, "RIGHT", "RIGHT")  # type: ignore[arg-type]
            self._woken = first is not None

    def _collect_list(self, key: str) -> tuple[int, int]:
        moved, left = self._move_queued([key, names.START_QUEUE], [names.PREFIX, self._skip[key]])
        self._skip[key] = self._skip[key] + left if moved + left == PAGE else 0
        return moved, left

    def _collect_unacked(self) -> None:
        if time.monotonic() >= self._unacked_due:
            keys = ["unacked", "unacked_index", names.START_QUEUE]
            self._unacked_cursor = int(self._move_unacked(keys, [names.PREFIX, self._unacked_cursor]))
            if not self._unacked_cursor:
                self._unacked_due = time.monotonic() + UNACKED_SECONDS
