"""Random nested workflows. Each element comes with its meaning: a plain function that says what it must give."""

import inspect
import itertools
import zlib
from collections import Counter
from dataclasses import dataclass, field, replace

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import ledgerflow as lf


class Seed(BaseModel):
    seed: int


class Failed(Exception):
    pass


class Finished(Exception):
    pass


class Detour(Exception):
    pass


@dataclass(frozen=True)
class Where:
    depth: int = 0
    caught: bool = False  # A failure here is handled, so it may be for good. Elsewhere a retry heals it.
    may_finish: bool = True
    in_loop: bool = False
    in_always: bool = False


@dataclass
class Part:
    elements: list
    meaning: object
    declares: list = field(default_factory=list)


def essence(value):
    """A value without what the reference cannot know, such as paths."""
    value = to_jsonable_python(value)
    if isinstance(value, list):
        return [essence(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "code" in value:
        return ["failed", value["node"]]
    if "decision" in value or "ok" in value:
        return [value.get("decision", "ok"), essence(value["value"])]
    return {name: essence(item) for name, item in value.items()}


def mix(*values):
    return zlib.crc32(repr(values).encode())


def verdict(name, subject):
    """What the reviewer does. A name's first word says what a rejection leads to."""
    if name.startswith("strict") or subject.startswith("again"):
        return "approve"
    return ["approve", "edit", "reject"][mix(name, subject) % 3]


def taking(names, function, returns=inspect.Signature.empty, types=None):
    """`function`, with these optional parameters."""

    def call(**given):
        return function(**{name: given.get(name) for name in names})

    keyword, empty = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.empty
    parameters = [inspect.Parameter(n, keyword, default=None, annotation=(types or {}).get(n, empty)) for n in names]
    call.__signature__ = inspect.Signature(parameters, return_annotation=returns)
    return call


class Generator:
    def __init__(self, rng, *, races=False):
        """With `races`, a finish may stand beside other work, and then the result depends on the order."""
        self.rng, self.races, self.ids = rng, races, itertools.count()
        self.ran, self.expected, self.finished_at, self.broke = Counter(), Counter(), Counter(), set()
        self.unread = set()

    def workflow(self, padded):
        """The workflow, and a function that gives its result."""
        body = self.sequence(["seed"], Where())
        # Enough skipped rows that the run is no longer read whole.
        unused = [lf.sleep(f"unused{n}", 1) for n in range(70 if padded else 1)]
        padding = lf.route("padding", on=lambda: True, cases={True: [], False: unused})
        return lf.Workflow("random", input=Seed, steps=[padding, body.elements]), lambda: self.call(body, 7)

    def call(self, body, seed):
        try:
            return body.meaning({"seed": seed})
        except Finished as finished:
            return finished.args[0]

    def name(self, kind):
        return f"{kind}{next(self.ids)}"

    def some(self, seen):
        seen = [name for name in seen if name not in self.unread]
        return list(dict.fromkeys([*seen[-1:], *self.rng.sample(seen, min(2, len(seen)))]))

    def sequence(self, seen, where):
        where, parts, declares = replace(where, depth=where.depth + 1), [], []
        blocks = ["parallel", "each", "route", "loop", "guard", "guard", "first", "sub", "approval", "exit"]
        for _ in range(self.rng.randint(2, 3) if where.depth == 1 else self.rng.randint(1, 2)):
            kind = self.rng.choice(blocks) if self.rng.random() < 1.15 - 0.23 * where.depth else "step"
            parts.append(getattr(self, kind)(seen + [name for part in parts for name in part.visible], where))
            declares += parts[-1].declares

        def meaning(env):
            try:
                return [part.meaning(env) for part in parts][-1]
            except Detour as detour:
                return detour.args[0]

        return Part([element for part in parts for element in part.elements], meaning, declares)

    def part(self, elements, meaning, inside=(), visible=None):
        """A part that records its output under the name of its last element."""
        name = elements[-1].name

        def recorded(env):
            env[name] = meaning(env)
            return env[name]

        part = Part(elements, recorded, [*inside, name])
        part.visible = part.declares if visible is None else [*visible, name]
        return part

    def step(self, seen, where):
        name, reads, flaky = self.name("step"), self.some(seen), self.rng.random() < 0.15
        fragile = self.rng.random() < (0.4 if where.caught else 0.15)
        own = [name] if where.in_loop and not where.in_always and self.rng.random() < 0.5 else []

        def compute(values, log):
            digest = mix(name, values)
            if fragile and where.caught and digest % 3:
                return None
            log[name, digest] += 1
            return f"{name}:{digest}"

        def run(ctx, **given):
            if flaky and ctx.attempt == 1:
                raise ConnectionError("once")
            if fragile and not (where.caught or where.in_always) and ctx.path not in self.broke:
                self.broke.add(ctx.path)
                raise lf.Fail("until_retried")
            if (output := compute(essence(list(given.values())), self.ran)) is None:
                raise lf.Fail("for_good")
            self.finished_at[ctx.path] += 1
            return output

        def meaning(env):
            values = [env.get(read) for read in reads] + [env["previous round"].get(read) for read in own]
            if (output := compute(values, self.expected)) is None:
                raise Failed(name)
            return output

        node = lf.step(retry=lf.Retry(2, backoff=0))(taking([*reads, *own, "ctx"], run, str))
        return self.part([lf.use(node, name=name)], meaning)

    def beside(self, where):
        return replace(where, may_finish=self.races and where.may_finish)

    def parallel(self, seen, where):
        lanes = [self.sequence(seen, self.beside(where)) for _ in range(self.rng.randint(2, 3))]

        def meaning(env):
            results = raise_first([attempt(lane, env) for lane in lanes])
            return {lane.elements[-1].name: result for lane, result in zip(lanes, results, strict=True)}

        block = lf.parallel(*(lane.elements for lane in lanes), name=self.name("parallel"))
        return self.part([block], meaning, [name for lane in lanes for name in lane.declares])

    def each(self, seen, where):
        item, items, collect = self.name("item"), list(range(self.rng.randint(0, 3))), self.rng.random() < 0.4
        body = self.sequence([*seen, item], replace(self.beside(where), caught=where.caught or collect, in_loop=False))

        def meaning(env):
            results = [attempt(body, {**env, item: n}) for n in items]
            if not collect:
                return raise_first(results)
            return [["failed", *one.args] if isinstance(one, Failed) else ["ok", one] for one in results]

        how = {"limit": self.rng.randint(1, 3), "on_error": "collect" if collect else "fail"}
        return self.part([lf.each(self.name("each"), over=lambda: items, item=item, do=body.elements, **how)], meaning)

    def route(self, seen, where):
        reads, cases = self.some(seen), [self.sequence(seen, where) for _ in range(2)]

        def meaning(env):
            case = mix([env.get(read) for read in reads]) % 3
            return cases[case].meaning(env) if case < 2 else None

        on = taking(reads, lambda **given: mix(essence(list(given.values()))) % 3)
        block = lf.route(self.name("route"), on=on, cases={0: cases[0].elements, 1: cases[1].elements}, default=[])
        return self.part([block], meaning, cases[0].declares + cases[1].declares)

    def exit(self, seen, where):
        if not where.may_finish:
            return self.step(seen, where)
        name, reads = self.name("finish"), self.some(seen)

        def meaning(env):
            if mix([env.get(read) for read in reads]) % 3 == 0:
                raise Finished(name)

        on = taking(reads, lambda **given: mix(essence(list(given.values()))) % 3 == 0)
        cases = {True: lf.finish(name, output=lambda: name), False: []}
        return self.part([lf.route(self.name("route"), on=on, cases=cases)], meaning)

    def loop(self, seen, where):
        tick, rounds = self.name("tick"), self.rng.randint(1, 3)
        body = self.sequence([*seen, tick], replace(where, in_loop=True))
        if where.caught:  # The reference does not model what a round that broke off leaves of the one before.
            self.unread.update(body.declares)

        def meaning(env):
            outer, previous = env.get("previous round"), {}
            try:
                for env[tick] in range(1, rounds + 1):
                    env.update(dict.fromkeys(body.declares), **{"previous round": previous})
                    output = body.meaning(env)
                    previous = dict(env)
            finally:
                env["previous round"] = outer
            return output

        count = lf.step(taking([tick], lambda **given: len(given[tick]) + 1, int, {tick: lf.History[int]}))
        until = taking([tick], lambda **given: given[tick] >= rounds)
        block = lf.loop(self.name("loop"), do=[lf.use(count, name=tick), body.elements], until=until)
        return self.part([block], meaning, [tick, *body.declares])

    def guard(self, seen, where):
        catches, cleans = self.rng.choice([(True, False), (True, True), (False, True)])
        do = self.sequence(seen, replace(where, caught=where.caught or catches))
        fallback = self.sequence([*seen, *do.declares, "failure"], where) if catches else None
        inside = do.declares + (fallback.declares if catches else [])
        outside = [name for name in seen if name != "failure"]
        always = self.sequence(outside + inside, replace(where, may_finish=False, in_always=True)) if cleans else None

        def guarded(env):
            try:
                return do.meaning(env)
            except Failed as failed:
                if not catches:
                    raise
                outer, env["failure"] = env.get("failure"), ["failed", *failed.args]
                try:
                    return fallback.meaning(env)
                finally:
                    env["failure"] = outer

        def meaning(env):
            if not cleans:
                return guarded(env)
            try:
                output = guarded(env)
            except Finished:
                attempt(always, env)
                raise
            except Failed:
                always.meaning(env)
                raise
            always.meaning(env)
            return output

        lists = {"fallback": fallback and fallback.elements, "always": always and always.elements}
        block = lf.guard(self.name("guard"), do=do.elements, **lists)
        return self.part([block], meaning, inside + (always.declares if cleans else []))

    def first(self, seen, where):
        wait, never = self.name("wait"), self.name("never")
        then, otherwise = self.sequence([*seen, wait], where), self.step(seen, where)

        def meaning(env):
            env[wait] = wait
            return then.meaning(env)

        cases = {
            "late": [lf.sleep(never, 10**8), otherwise.elements],
            "heard": [lf.wait_for(wait, payload=str), then.elements],
        }
        return self.part(
            [lf.first(self.name("first"), cases=cases)], meaning, [wait, *then.declares, *otherwise.declares]
        )

    def sub(self, seen, where):
        body = self.sequence(["seed"], replace(where, may_finish=True, in_loop=False))
        flow = lf.Workflow(self.name("sub"), input=Seed, steps=body.elements, **self.sub_options())
        return self.part([flow], lambda env: self.call(body, env["seed"]))

    def sub_options(self):
        return {}

    def approval(self, seen, where):
        kind = self.rng.choice(["back", "handled", "plain" if where.caught else "strict"])
        name, draft, reads = self.name(kind), self.name("draft"), self.some(seen)
        handler = self.sequence([*seen, draft, name], where) if kind == "handled" else None

        def write(**given):
            return "again" if given.pop(name, None) else str(mix(essence(list(given.values()))))

        def meaning(env):
            subject = env[draft] = str(mix([env.get(read) for read in reads]))
            decision = verdict(name, subject)
            if decision != "reject":
                return ["approved", subject if decision == "approve" else "edited"]
            if kind == "back":
                env[draft] = "again"
                return ["approved", "again"]
            if kind == "plain":
                raise Failed(name)
            env[name] = ["rejected", subject]
            raise Detour(handler.meaning(env))

        asks = [*reads, name] if kind == "back" else reads
        node = lf.use(lf.step(taking(asks, write, str, {name: lf.Rejected[str] | None})), name=draft)
        review = lf.approval(name, on_reject=lf.back_to(draft) if kind == "back" else handler and handler.elements)
        return self.part([node, review], meaning, [draft, *(handler.declares if handler else [])], visible=[draft])


class Effects(Generator):
    """Every step is an idempotent action over a bad line. There is no reference, but `held` knows what took effect."""

    def __init__(self, rng):
        super().__init__(rng, races=True)
        self.held, self.undone = set(), Counter()

    def step(self, seen, where):
        name, rng = self.name("act"), self.rng

        def over_a_bad_line(effect):
            luck = rng.choices(["fine", "lost request", "lost reply", "refused"], [6, 2, 3, 1])[0]
            if luck == "refused":
                raise lf.Fail("until_retried")
            if luck != "lost request":
                effect()
            if luck != "fine":
                raise ConnectionError(luck)

        def act(ctx) -> str:
            over_a_bad_line(lambda: self.held.add(ctx.path))
            return name

        def undo(ctx) -> str:
            over_a_bad_line(lambda: self.undo(ctx.path))
            return name

        def look_up(ctx):
            return rng.choice([lf.Unknown, lf.Done(name) if self.happened(ctx.path) else lf.NotDone])

        def idempotent(function, **options):
            reconcile = look_up if rng.random() < 0.2 else None
            return lf.action(idempotent=True, retry=lf.Retry(2, backoff=0), reconcile=reconcile, **options)(function)

        return self.part([lf.use(idempotent(act, compensate=idempotent(undo)), name=name)], None)

    def undo(self, path):
        if not self.undone[path]:
            self.held.remove(path.partition(".compensate")[0])
        self.undone[path] += 1

    def happened(self, path):
        return path in self.held or self.undone[path] > 0

    def sub_options(self):
        return {"rollback": self.rng.choice(["auto", "manual"]), "limit": self.rng.choice([None, 1])}


def attempt(part, env):
    try:
        return part.meaning(env)
    except Failed as failed:
        return failed


def raise_first(results):
    for result in results:
        if isinstance(result, Failed):
            raise result
    return results
