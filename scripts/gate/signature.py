"""Prints the types and signatures of rustdoc's JSON, so that two ways to write one give the same text.

The names of arguments and of generic parameters are left out, `Self` is spelt out, and a bound reads the
same beside its parameter as in a `where` clause. A form that is not known here is an error, not a blank.
"""

import itertools
import re

from .workspace import GateError

# What an item is called that shows in a signature, though users have no path to it.
UNNAMEABLE = "{unnameable}"
SIZED = "core::marker::Sized"
PARAMETER = re.compile("«(.*?)»")


def variant(value):
    """The name and the content of a Rust enum's value, as serde writes it."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def parameter(name):
    """Marks a generic parameter for `rename_parameters`."""
    return name if name in ("'static", "'_") else f"«{name}»"


def name_lifetimes(self_type):
    """Names each `'_` in the type of an impl, since it is the same lifetime in every `Self` there."""
    numbers = itertools.count()
    return re.sub(r"(?<!«)'_", lambda _: parameter(f"'{next(numbers)}"), self_type)


def rename_parameters(fact, conditions):
    """Numbers the generic parameters in the order in which they appear."""
    names = PARAMETER.findall(" ".join([fact, *sorted(conditions)]))
    renamed = {}
    for name in names:
        if name.startswith("'") and names.count(name) == 1:
            # `impl<'a> Guard<'a>` says no more than `impl Guard<'_>`.
            renamed[name] = "'_"
        elif name not in renamed:
            prefix = "'l" if name.startswith("'") else "T"
            renamed[name] = prefix + str(sum(each.startswith(prefix) for each in renamed.values()))

    def rename(text):
        return PARAMETER.sub(lambda match: renamed[match[1]], text).replace("&'_ ", "&")

    return rename(fact), frozenset(map(rename, conditions))


def angled(parts):
    return f"<{', '.join(parts)}>" if parts else ""


class Printer:
    def __init__(self, name_of_id, self_type):
        self.name_of_id = name_of_id
        self.self_type = self_type or "Self"

    def type(self, type):
        match variant(type):
            case "primitive", name:
                return name
            case "generic", name:
                return self.self_type if name == "Self" else parameter(name)
            case "resolved_path", path:
                return self.path(path)
            case "borrowed_ref", inner:
                lifetime = parameter(inner["lifetime"] or "'_")
                return f"&{lifetime} {'mut ' * inner['is_mutable']}{self.type(inner['type'])}"
            case "raw_pointer", inner:
                return f"*{'mut' if inner['is_mutable'] else 'const'} {self.type(inner['type'])}"
            case "tuple", types:
                return f"({', '.join(map(self.type, types))}{',' * (len(types) == 1)})"
            case "slice", inner:
                return f"[{self.type(inner)}]"
            case "array", inner:
                return f"[{self.type(inner['type'])}; {inner['len']}]"
            case "impl_trait", bounds:
                return "impl " + " + ".join(sorted(map(self.bound, bounds)))
            case "dyn_trait", inner:
                parts = sorted(self.path(each["trait"]) for each in inner["traits"])
                parts += [parameter(inner["lifetime"])] if inner["lifetime"] else []
                return f"dyn ({' + '.join(parts)})"
            case "function_pointer", inner:
                return "unsafe " * inner["header"]["is_unsafe"] + "fn" + self.signature(inner)
            case "qualified_path", inner:
                # The trait is left out, since rustdoc has it for `<T as Trait>::Item` but not always for `T::Item`.
                return f"{self.type(inner['self_type'])}::{inner['name']}{self.arguments(inner['args'])}"
        raise GateError(f"cannot print the type {type}")

    def path(self, path):
        name = self.name_of_id(path["id"])
        return name if name == UNNAMEABLE else name + self.arguments(path["args"])

    def arguments(self, arguments):
        if arguments is None:
            return ""
        match variant(arguments):
            case "parenthesized", inner:
                return self.call(inner["inputs"], inner["output"])
            case "angle_bracketed", inner:
                return angled([*map(self.term, inner["args"]), *sorted(map(self.constraint, inner["constraints"]))])
        raise GateError(f"cannot print the arguments {arguments}")

    def term(self, term):
        match variant(term):
            case "lifetime", name:
                return parameter(name)
            case "type", type:
                return self.type(type)
            case "const" | "constant", constant:
                return constant["expr"]
        raise GateError(f"cannot print the argument {term}")

    def constraint(self, constraint):
        kind, inner = variant(constraint["binding"])
        if kind == "equality":
            return f"{constraint['name']} = {self.term(inner)}"
        return f"{constraint['name']}: {' + '.join(sorted(map(self.bound, inner)))}"

    def bound(self, bound):
        match variant(bound):
            case "trait_bound", inner:
                return "?" * (inner["modifier"] == "maybe") + self.path(inner["trait"])
            case "outlives", lifetime:
                return parameter(lifetime)
            case "use", captured:
                return "use" + angled(sorted(parameter(variant(each)[1]) for each in captured))
        raise GateError(f"cannot print the bound {bound}")

    def call(self, inputs, output):
        returned = self.type(output) if output else "()"
        return f"({', '.join(map(self.type, inputs))})" + ("" if returned == "()" else f" -> {returned}")

    def signature(self, function):
        header, signature = function["header"], function["sig"]
        abi = "" if header["abi"] == "Rust" else f" extern {variant(header['abi'])[0]}"
        return self.call([type for _, type in signature["inputs"]], signature["output"]) + abi

    def parameters(self, generics, with_lifetimes=True):
        """The parameters that a user can give, with their defaults."""
        parts = []
        for each in generics["params"]:
            kind, inner = variant(each["kind"])
            if kind == "lifetime":
                parts += [parameter(each["name"])] * with_lifetimes
            elif kind == "const":
                parts.append(f"const {each['name']}: {self.type(inner['type'])}")
            elif not inner["is_synthetic"]:
                default = f" = {self.type(inner['default'])}" if inner["default"] else ""
                parts.append(parameter(each["name"]) + default)
        return angled(parts)

    def conditions(self, generics):
        """Each bound by itself, including the `Sized` that goes without saying."""
        bounds = set()
        for each in generics["params"]:
            kind, inner = variant(each["kind"])
            subject = parameter(each["name"])
            if kind == "lifetime":
                bounds |= {(subject, parameter(other)) for other in inner["outlives"]}
            elif kind == "type" and not inner["is_synthetic"]:
                bounds |= {(subject, SIZED)} | {(subject, self.bound(bound)) for bound in inner["bounds"]}
        for predicate in generics["where_predicates"]:
            match variant(predicate):
                case "bound_predicate", inner:
                    bounds |= {(self.type(inner["type"]), self.bound(bound)) for bound in inner["bounds"]}
                case "lifetime_predicate", inner:
                    bounds |= {(parameter(inner["lifetime"]), parameter(other)) for other in inner["outlives"]}
                case _:
                    raise GateError(f"cannot print the predicate {predicate}")
        unsized = {(subject, bound[1:]) for subject, bound in bounds if bound.startswith("?")}
        return {f"{subject}: {bound}" for subject, bound in bounds - unsized if not bound.startswith("?")}

    def function(self, name, function):
        """A function's fact, and its conditions."""
        header, inputs = function["header"], function["sig"]["inputs"]
        kind = "method" if inputs and inputs[0][0] == "self" else "fn"
        parameters = self.parameters(function["generics"], with_lifetimes=False)
        conditions = self.conditions(function["generics"])
        if header["is_unsafe"]:
            conditions.add("unsafe")
        if not header["is_const"]:
            conditions.add("not const")
        return f"{'async ' * header['is_async']}{kind} {name}{parameters}{self.signature(function)}", conditions

    def associated(self, owner, item):
        """The fact and the conditions of an item in a trait or an impl."""
        name = f"{owner}::{item['name']}"
        match variant(item["inner"]):
            case "function", function:
                return self.function(name, function)
            case "assoc_const", inner:
                return f"constant {name}: {self.type(inner['type'])}", set()
            case "assoc_type", inner:
                value = f" = {self.type(inner['type'])}" if inner["type"] else ""
                bounds = {f"{item['name']}: {self.bound(bound)}" for bound in inner["bounds"]}
                fact = f"type {name}{self.parameters(inner['generics'])}{value}"
                return fact, bounds | self.conditions(inner["generics"])
        raise GateError(f"cannot print {name}")
