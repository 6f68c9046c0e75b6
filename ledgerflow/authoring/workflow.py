"""A workflow: checked when it is built, and usable as a step of another."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal

from pydantic import AliasPath, BaseModel

from ledgerflow.authoring.building import secrecy, typecheck
from ledgerflow.authoring.building.builder import ENDS, Builder, Element, Steps, check_name
from ledgerflow.authoring.building.functions import Codec, Function, Parameter
from ledgerflow.authoring.building.names import Name
from ledgerflow.authoring.building.stored_schemas import StoredSchema
from ledgerflow.authoring.hooks import Hooks
from ledgerflow.authoring.options import Budget, Limit
from ledgerflow.common.errors import BuildError
from ledgerflow.models.graphs.graph import ROOT, Graph, Spec
from ledgerflow.models.values.schemas import Schema

_DEFAULTS = (("tenant", None), ("rollback", "manual"))  # A sub-workflow's spec leaves these out.


class NoInput(BaseModel):
    pass


class Workflow(Element):
    """`limit` caps how many of its runs are under way. Runs with different values at the input's `tenant` path take
    turns. With `rollback="auto"`, a failed run is compensated unasked. These three also hold where it is a
    sub-workflow, unless `use` gives it others. `hooks` apply only to its own runs.
    """

    kind = "workflow"

    def __init__(
        self,
        name: str,
        *,
        input: type[BaseModel] = NoInput,
        steps: Steps,
        budget: Budget | None = None,
        limit: int | Limit | None = None,
        tenant: str | None = None,
        rollback: Literal["manual", "auto"] = "manual",
        description: str = "",
        hooks: Sequence[Hooks] = (),
    ) -> None:
        check_name(name)
        if not (isinstance(input, type) and issubclass(input, BaseModel)):
            raise BuildError(f"input= of workflow {name!r} must be a pydantic model, not {input!r}.")
        if not isinstance(hooks, list | tuple) or not all(isinstance(one, Hooks) for one in hooks):
            raise BuildError(f"hooks= of workflow {name!r} takes a list, as in hooks=[Hooks(after=record)].")
        super().__init__(name, budget=budget, limit=limit, tenant=tenant, rollback=rollback)
        self.own_hooks = list(hooks)
        self.hooks = list(hooks)  # Loading the app adds those of its module.
        self.input, self.steps, self.description = input, steps, description
        builder = Builder(name, input)
        try:
            root = builder.new_spec(self, ROOT, name, None)
            builder.set_output(root, self._build_body(builder, root))
            root.options.update(self._run_options(name))
            _check_nested_limits(builder.specs)
            builder.finish()
        except BuildError as error:
            raise BuildError(f"Workflow {name!r}: {error}") from None
        # Defaults that differ from call to call, and validators that only a worker can run, are settled once.
        root.options["normalise_input"] = builder.code[ROOT].data.needs_worker
        self.graph = Graph(name, _input_schema(input), builder.specs)
        self.code = builder.code

    @cached_property
    def producers_validators(self) -> frozenset[Callable[..., Any]]:
        """Those of its input and its nodes' outputs, which a value has been through by the time that it is read."""
        codecs = (self.code[ROOT].data, *(code.output for code in self.code.values()))
        return frozenset().union(*(codec.shape.validators for codec in codecs))

    def build(self, builder: Builder, spec: Spec) -> Any:
        """As a sub-workflow, it takes each field of its input by name. A field with a default need not be there."""
        visible = {name for scope in builder.scope.chain() for name in scope.visible} | self.bind.keys()
        parameters = [
            Parameter(name, info.annotation, optional=not info.is_required())
            for name, info in self.input.model_fields.items()
            if info.is_required() or name in visible
        ]
        spec.options.update(item for item in self._run_options(self.graph.workflow).items() if item not in _DEFAULTS)
        builder.function(spec, "prepare", Function(dict, parameters))
        return self._build_body(builder, spec, [one for one in parameters if secrecy.is_secret(one.given)])

    def _run_options(self, name: str) -> dict[str, Any]:
        """Paths are into its own input, and one limit counts both its runs and its uses as a step."""
        own, root, rollback = Builder(name, self.input), Spec(ROOT, name, self.kind), self.settings["rollback"]
        if rollback not in ("manual", "auto"):
            raise BuildError(f"rollback= of workflow {name!r} is 'manual' or 'auto', not {rollback!r}.")
        own.limit(root, self.settings["limit"])
        return {**root.options, "tenant": own.input_path(self.settings["tenant"], "tenant="), "rollback": rollback}

    def _build_body(self, builder: Builder, spec: Spec, secrets: Sequence[Parameter] = ()) -> Any:
        """`secrets` are fields that the caller fills with a secret, which they then are too."""
        spec.doc = self.description
        codec = builder.code[spec.id].data = Codec(self.input, f"The input of {self.name!r}")
        spec.options["input"] = codec.schema
        fields = {name: Name("input", name, secrecy.of_field(info)) for name, info in self.input.model_fields.items()}
        for one in secrets:
            codec.schema.setdefault("properties", {}).setdefault(one.name, {})["writeOnly"] = True
            fields[one.name] = Name("input", one.name, secrecy.inherit(one.given, fields[one.name].type))
        outer_exits, builder.exits = builder.exits, []
        with builder.private(spec, fields, sees_outside=False):
            output = builder.sequence(spec, "do", self.steps)
        outputs, builder.exits = [output, *builder.exits], outer_exits
        return typecheck.union(type_ for type_ in outputs if type_ is not ENDS)


def _check_nested_limits(specs: dict[str, Spec]) -> None:
    for spec in specs.values():
        limit, outer = spec.options.get("limit_to"), spec
        while limit and spec.kind == "workflow" and outer.parent is not None:
            outer = specs[outer.parent]
            if outer.options.get("limit_to", {}).get("name") == limit["name"]:
                raise BuildError(
                    f"{spec.name!r} shares its limit with {outer.name!r}, which would hold the place that it waits "
                    f"for. Drop the inner one, as in use({spec.name}, limit=None)."
                )


def _input_schema(model: type[BaseModel]) -> Schema:
    schema = copy.deepcopy(model.model_json_schema(schema_generator=StoredSchema))
    # A misspelt field would otherwise be dropped in silence. A model that sets `extra` has made its own choice.
    aliases = (getattr(one.validation_alias, "choices", [one.validation_alias]) for one in model.model_fields.values())
    has_paths = any(isinstance(alias, AliasPath) for choices in aliases for alias in choices)  # No schema has these.
    has_all = len(schema.get("properties", ())) == len(model.model_fields)
    if "extra" not in model.model_config and has_all and not has_paths:
        schema["additionalProperties"] = False
    return schema
