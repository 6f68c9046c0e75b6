"""A random workflow that is edited again and again. Each of its parts keeps a number, whatever happens around it."""

import itertools
import zlib
from dataclasses import dataclass, field

from pydantic import BaseModel

import ledgerflow as lf


class Luck(BaseModel):
    luck: int


@dataclass(eq=False)
class Part:
    kind: str
    number: int
    name: str
    lists: dict = field(default_factory=dict)


def roll(*facts):
    return zlib.crc32(repr(facts).encode()) >> 8


class Flow:
    def __init__(self, rng):
        self.rng, self.numbers, self.is_mended = rng, itertools.count(), False
        self.steps = [self.part(kind) for kind in ("route", "parallel")] + self.some(2)
        self.identities = {}

    def some(self, count, depth=0):
        kinds = ["step", "llm", "approval", "approval", "ask"] + ["route", "guard", "parallel", "each"] * (depth < 1)
        return [self.part(self.rng.choice(kinds), depth) for _ in range(count)]

    def part(self, kind, depth=0, name=None):
        part = Part(kind, number := next(self.numbers), name or f"{kind}{number}")
        if kind == "route":
            for _ in range(2):
                self.add_case(part, depth)
        elif kind == "parallel":
            part.lists = {lane: [self.part("step")] for lane in range(2)}
        elif kind in ("guard", "each"):
            labels = ["do"] if kind == "each" else ["do", *self.rng.choice([["fallback"], ["fallback", "always"]])]
            part.lists = {label: self.some(1, depth + 1) for label in labels}
            part.lists["do"].append(self.part("step"))
            if "fallback" in part.lists and self.rng.random() < 0.4:
                part.lists["fallback"] = []
        return part

    def add_case(self, route, depth=0):
        """It comes first, and begins with a namesake of the other cases' first steps."""
        steps = [self.part("step", name=f"reply{route.number}"), *self.some(self.rng.randint(0, 1), depth + 1)]
        route.lists = {f"case{next(self.numbers)}": steps, **route.lists}

    def edit(self):
        route = self.rng.choice([part for part in self.walk(self.steps) if part.kind == "route"])
        place = self.rng.randrange(len(self.steps))
        match self.rng.choice(["reorder", "add case", "drop case", "insert", "wrap"]):
            case "reorder":
                route.lists = dict(reversed(route.lists.items()))
            case "drop case" if len(route.lists) > 2:
                del route.lists[self.rng.choice(list(route.lists))]
            case "insert":
                self.steps.insert(0, self.part("parallel"))
            case "wrap":
                number = next(self.numbers)
                self.steps[place] = Part("guard", number, f"guard{number}", {"do": [self.steps[place]], "fallback": []})
            case _:
                self.add_case(route)

    def walk(self, parts):
        for part in parts:
            yield part
            for inner in part.lists.values():
                yield from self.walk(inner)

    def build(self):
        numbers = {}

        def element(part):
            made = self.element(part, {label: list(map(element, inner)) for label, inner in part.lists.items()})
            numbers[made] = part.number
            return made

        workflow = lf.Workflow("edited", input=Luck, steps=list(map(element, self.steps)))
        for id, code in workflow.code.items():
            self.identities[workflow.graph.version, id] = numbers.get(code.element)
        return workflow

    def element(self, part, lists):
        name, number, cases = part.name, part.number, list(lists)

        def work(luck: int) -> str:
            if roll(number, luck) % 7 == 0 and not self.is_mended:
                raise lf.Fail("unlucky")
            return name

        match part.kind:
            case "step":
                return lf.use(lf.step(work), name=name)
            case "llm":
                return lf.use(lf.llm(model=lf.Model("scripted", price=lf.Price(input=1, output=2)))(work), name=name)
            case "approval":
                return lf.approval(name, of=lambda: "draft", when=lambda luck: roll(number, luck) % 3 > 0, timeout=4000)
            case "ask":
                return lf.ask(name)
            case "route":
                return lf.route(name, on=lambda luck: cases[roll(number, luck) % len(cases)], cases=lists, default=[])
            case "parallel":
                return lf.parallel(*lists.values())
            case "each":
                return lf.each(name, over=lambda: [1, 2], item=f"item{number}", do=lists["do"])
        return lf.guard(name, **lists)
