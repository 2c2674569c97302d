"""Turns rustdoc's JSON into a listing of what users can rely on.

A listing is a set of *facts*, such as a function's signature or an impl. Each holds under *conditions*:
bounds on its parameters, `unsafe`, `not const`. Dropping a condition breaks nobody, and adding one does.

Our items are named by the paths that users write, followed through re-exports from crate to crate. So
an item may move between private modules, or between our crates, and the listing stays the same.
"""

import json

from .signature import UNNAMEABLE, Printer, name_lifetimes, rename_parameters, variant
from .workspace import GateError

# rustdoc lists these, but stable Rust cannot name them.
UNSTABLE_TRAITS = ("Freeze", "UnsafeUnpin", "TrivialClone")


class Crates:
    """rustdoc's output for our crates. An item is identified by its crate and its id there."""

    def __init__(self, files):
        self.docs = {}
        for crate, file in files.items():
            if not file.exists():
                raise GateError(f"rustdoc did not write {file}")
            self.docs[crate] = json.loads(file.read_text())
        self.definitions = {
            (tuple(summary["path"]), summary["kind"]): (crate, int(id))
            for crate, doc in self.docs.items()
            for id, summary in doc["paths"].items()
            if summary["crate_id"] == 0 and id in doc["index"]
        }

    def item(self, crate, id):
        return self.docs[crate]["index"].get(str(id))

    def resolve(self, crate, id):
        """What an id stands for: one of our items, another crate's path as text, or None if it is hidden."""
        doc = self.docs[crate]
        summary = doc["paths"].get(str(id))
        if summary is None or summary["crate_id"] == 0:
            return (crate, id) if self.item(crate, id) else None
        if summary["path"][0] in self.docs:
            return self.definitions.get((tuple(summary["path"]), summary["kind"]))
        return "::".join(summary["path"])

    def members(self, crate, id, visiting=()):
        """What a module or an enum exports, by name and namespace."""
        kind, inner = variant(self.item(crate, id)["inner"])
        named, globbed = {}, {}
        for member in inner["items" if kind == "module" else "variants"]:
            item = self.item(crate, member)
            use = item["inner"].get("use")
            if use is None:
                name, target = item["name"], (crate, member)
            else:
                name, target = use["name"], self.resolve(crate, use["id"])
            if target is None or name is None or target in visiting:
                continue
            if not (use and use["is_glob"]):
                named[name, self.namespace(target)] = target
            elif isinstance(target, str):
                named["*", target] = target
            else:
                globbed |= self.members(*target, (*visiting, (crate, id)))
        return globbed | named

    def namespace(self, target):
        if isinstance(target, str):
            return "foreign"
        kind, _ = variant(self.item(*target)["inner"])
        return {"function": "value", "constant": "value", "static": "value", "macro": "macro"}.get(kind, "type")

    def walk(self, path, module, visiting=()):
        """Every public path under a module, with what it leads to."""
        yield path, module
        for (name, _), target in self.members(*module).items():
            is_module = not isinstance(target, str) and "module" in self.item(*target)["inner"]
            if is_module and target not in visiting:
                yield from self.walk(f"{path}::{name}", target, (*visiting, module))
            else:
                yield f"{path}::{name}", target


class Listing:
    """The facts of some crates. Today's are listed under `known_paths`, which are those of the release."""

    def __init__(self, crates, known_paths=None):
        self.crates = crates
        self.facts = {}
        exports = [each for crate, doc in crates.docs.items() for each in crates.walk(crate, (crate, doc["root"]))]
        exports = [(path, target) for path, target in exports if known_paths is None or path in known_paths]
        self.paths = {path for path, _ in exports}

        # An item with several paths is listed under the first, and the others are facts about it. That
        # also notices when two paths which led to one type lead to two.
        self.names = {}
        for path, target in sorted(exports, key=lambda export: export[0]):
            if isinstance(target, str):
                self.add(f"use {path} = {target}")
            elif "module" in crates.item(*target)["inner"]:
                self.add(f"mod {path}")
            elif self.names.setdefault(target, path) != path:
                self.add(f"use {path} = {self.names[target]}")

        for (crate, id), path in self.names.items():
            self.add_item(crate, crates.item(crate, id), path)
        for crate, doc in crates.docs.items():
            for item in doc["index"].values():
                if "impl" in item["inner"] and item["crate_id"] == 0:
                    self.add_impl(crate, item["inner"]["impl"])

    def __str__(self):
        return "".join(
            fact + (f"  if {'; '.join(sorted(conditions))}" if conditions else "") + "\n"
            for fact, alternatives in sorted(self.facts.items())
            for conditions in alternatives
        )

    def add(self, fact, conditions=()):
        fact, conditions = rename_parameters(fact, conditions)
        self.facts.setdefault(fact, []).append(conditions)

    def printer(self, crate, self_type=None):
        def name(id):
            target = self.crates.resolve(crate, id)
            return target if isinstance(target, str) else self.names.get(target, UNNAMEABLE)

        return Printer(name, self_type)

    def add_item(self, crate, item, path):
        kind, inner = variant(item["inner"])
        printer = self.printer(crate)
        if kind in ("struct", "enum", "union"):
            self.add_type(crate, item, path)
        elif kind == "trait":
            self.add_trait(crate, inner, path)
        elif kind == "function":
            self.add(*printer.function(path, inner))
        elif kind == "type_alias":
            self.add(f"type {path}{printer.parameters(inner['generics'])} = {printer.type(inner['type'])}")
        elif kind in ("constant", "static"):
            self.add(f"{kind} {path}: {printer.type(inner['type'])}", ["mut"] if inner.get("is_mutable") else [])
        elif kind in ("macro", "proc_macro", "variant", "extern_crate"):
            self.add(f"{kind} {path}")
        else:
            raise GateError(f"cannot list {path}, which is a {kind}")

    def add_type(self, crate, item, path):
        kind, inner = variant(item["inner"])
        printer = self.printer(crate)
        name = path + printer.parameters(inner["generics"])
        self.add(f"{kind} {name}", printer.conditions(inner["generics"]))
        for attribute in item["attrs"]:
            if variant(attribute)[0] == "repr":
                self.add(f"{kind} {path} has {json.dumps(attribute)}")
        if kind != "enum":
            self.add_fields(crate, item, name, inner.get("kind") or {"plain": inner})
            return

        variants = [self.crates.item(crate, id) for id in inner["variants"]]
        if "non_exhaustive" not in item["attrs"] and not inner["has_stripped_variants"]:
            self.add(f"enum {path} has only {', '.join(sorted(each['name'] for each in variants))}")
        for each in variants:
            self.add(f"variant {name}::{each['name']}")
            self.add_fields(crate, each, f"{name}::{each['name']}", each["inner"]["variant"]["kind"])
        # An enum without fields can be cast to a number, so the order of its variants counts.
        if all(each["inner"]["variant"]["kind"] == "plain" for each in variants):
            value = -1
            for each in variants:
                given = each["inner"]["variant"]["discriminant"]
                value = int(given["value"]) if given else value + 1
                self.add(f"variant {path}::{each['name']} as isize = {value}")

    def add_fields(self, crate, item, owner, shape):
        """The fields of a struct or a variant, and whether users can make one and match it without `..`."""
        form, inner = variant(shape)
        if inner is None:
            form, ids = "unit", []
        elif form == "tuple":
            ids = inner
        else:
            form, ids = "named", inner["fields"] + [None] * inner["has_stripped_fields"]
        fields = [self.crates.item(crate, id) for id in ids if id is not None]
        for field in fields:
            self.add(f"field {owner}.{field['name']}: {self.printer(crate).type(field['inner']['struct_field'])}")
        if None not in ids and "non_exhaustive" not in item["attrs"]:
            self.add(f"constructor {owner}: {form} ({', '.join(sorted(field['name'] for field in fields))})")

    def add_trait(self, crate, trait, path):
        printer = self.printer(crate)
        name = path + printer.parameters(trait["generics"])
        # Users both call and implement a trait, so its bounds can be neither tightened nor loosened.
        bounds = printer.conditions(trait["generics"]) | {f"Self: {printer.bound(each)}" for each in trait["bounds"]}
        self.add(f"{'unsafe ' * trait['is_unsafe']}trait {name}{where(bounds)}")
        if trait["is_dyn_compatible"]:
            self.add(f"trait {path} can be dyn")

        required = []
        for item in (self.crates.item(crate, id) for id in trait["items"]):
            kind, inner = variant(item["inner"])
            fact, conditions = printer.associated(name, item)
            self.add(fact + where(conditions))
            if not inner[{"function": "has_body", "assoc_const": "value", "assoc_type": "type"}[kind]]:
                required.append(f"the impl defines {item['name']}")
        is_sealed = f"Self: {UNNAMEABLE}" in bounds
        if not is_sealed:
            self.add(f"trait {path} can be implemented", required)

    def add_impl(self, crate, impl):
        # rustdoc repeats each blanket impl for every type that it covers. The original is enough.
        if impl["blanket_impl"] or impl["is_negative"]:
            return
        owner = name_lifetimes(self.printer(crate).type(impl["for"]))
        if owner == UNNAMEABLE:
            return
        printer = self.printer(crate, owner)
        conditions = printer.conditions(impl["generics"])
        items = [self.crates.item(crate, id) for id in impl["items"]]
        if impl["trait"]:
            trait = printer.path(impl["trait"])
            if trait.endswith(UNSTABLE_TRAITS):
                return
            self.add(f"impl {trait} for {owner}", conditions)
            # The trait fixes the signatures of the methods, but not these.
            owner, items = f"<{owner} as {trait}>", [item for item in items if "assoc_type" in item["inner"]]
        for item in items:
            fact, own_conditions = printer.associated(owner, item)
            self.add(fact, conditions | own_conditions)


def where(conditions):
    conditions = sorted(conditions - {"not const"})
    return f" where {', '.join(conditions)}" if conditions else ""
