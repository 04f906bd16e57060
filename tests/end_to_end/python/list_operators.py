"""Prints, as JSON, the tags of each ATen operator that can reach a tape.

After them come the names of the operators that training never brings there.
"""

import json
from collections import defaultdict

import torch


def reaches_a_tape(full_name: str, operator: torch._ops.OpOverload) -> bool:
    def has_kernel(key: str) -> bool:
        return torch._C._dispatch_has_kernel_for_dispatch_key(full_name, key)

    is_split = has_kernel("CompositeImplicitAutograd") and not any(map(has_kernel, ("CPU", "CUDA")))
    schema = operator._schema
    has_effect = schema.is_mutable or any("Tensor" in str(one.type) for one in schema.returns)
    # A generated overload only calls a written one.
    is_generated = torch.Tag.generated in operator.tags
    return has_effect and not (is_split or is_generated or operator.is_view)


def main() -> None:
    tags: dict[str, set[str]] = defaultdict(set)
    names: set[str] = set()
    in_training: set[str] = set()
    for full_name in torch._C._dispatch_get_all_op_names():
        namespace, _, rest = full_name.partition("::")
        name, _, overload = rest.partition(".")
        if namespace == "aten":
            operator = getattr(getattr(torch.ops.aten, name), overload or "default")
            names.add(name)
            if reaches_a_tape(full_name, operator):
                tags[name].update(tag.name for tag in operator.tags)
                # Autograd refuses `out=`.
                if not any(argument.is_out for argument in operator._schema.arguments):
                    in_training.add(name)
    recorded = {name: sorted(tags[name]) for name in sorted(tags)}
    print(json.dumps([recorded, sorted(names - in_training)]))


if __name__ == "__main__":
    main()
