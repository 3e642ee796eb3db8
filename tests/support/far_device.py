"""A torch device that computes on the CPU but, like a GPU, won't mix with the host's tensors or be read by NumPy.

Registering it lasts for the process, so use it in one of its own.
"""

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
NAME = "far"
CROSSING = (aten.copy_.default, aten._to_copy.default)


class Far(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        tensor = cls._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=f"{NAME}:0"
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments, options=None):
        options = dict(options or {})
        given = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
        if operation not in CROSSING and any(each.ndim and not isinstance(each, Far) for each in given):
            raise RuntimeError(f"{operation} was given tensors on two devices")
        stays = (options.get("device") or given[0].device).type == NAME
        if options.get("device"):
            options["device"] = torch.device("cpu")
        wrappers = {id(each.held): each for each in given if isinstance(each, Far)}
        arguments, options = tree_map_only(Far, lambda each: each.held, (arguments, options))
        result = operation(*arguments, **options)
        if not stays:
            return result
        return tree_map_only(torch.Tensor, lambda one: wrappers[id(one)] if id(one) in wrappers else Far(one), result)


def register():
    _setup_privateuseone_for_python_backend(NAME)
    for factory in (aten.empty.memory_format, aten.empty_strided.default, aten.arange.default):

        def make(*arguments, factory=factory, **options):
            return Far(factory(*arguments, **options | {"device": "cpu"}))

        torch.library.impl(factory.name(), "PrivateUse1", make)
    return NAME
