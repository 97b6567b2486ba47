"""Fails unless a crate still offers all that an older version did. Run by `scripts/released api`.

Each argument is a directory with the `rustdoc.json` and `cargo.json` of one version. A version is
reduced to facts, such as "this path is a function with this signature", and every old fact must
be among the new ones. That is stricter than semver, in that a signature may not be loosened or
spelt another way. Rustdoc does not say whether a future is `Send`; tests/lock/send.rs does.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CRATE = "redfence"
# Stable code cannot depend on these.
IGNORED_TRAITS = {"core::Drop", "core::Freeze", "core::UnsafeUnpin", "core::StructuralPartialEq"}

Json = Any
# What a person reads, and what else must stay the same.
Fact = tuple[str, Json]


class Api:
    def __init__(self, directory: str, older: "Api | None" = None) -> None:
        self.doc: Json = json.loads(Path(directory, "rustdoc.json").read_text())
        packages = json.loads(Path(directory, "cargo.json").read_text())["packages"]
        self.package: Json = next(it for it in packages if it["name"] == CRATE)
        self.exports: dict[str, Json] = dict(self.walk(CRATE, self.item(self.doc["root"])))
        # An item goes by a public path, so that it may move between private modules. Of several
        # paths the last wins, which is one that the older version had.
        paths = sorted(self.exports, key=lambda it: (bool(older and it in older.exports), it))
        self.names: dict[int, str] = {self.exports[path]["id"]: path for path in paths}
        self.crates_named: set[str] = set()

    def item(self, key: int) -> Json:
        return self.doc["index"][str(key)]

    def walk(self, path: str, module: Json) -> Iterator[tuple[str, Json]]:
        for item in map(self.item, module["inner"]["module"]["items"]):
            name = item["name"]
            if use := item["inner"].get("use"):
                name, item = use["name"], self.item(use["id"])
                if use["is_glob"]:
                    yield from self.walk(path, item)
                    continue
            yield f"{path}::{name}", item
            if "module" in item["inner"]:
                yield from self.walk(f"{path}::{name}", item)

    def name(self, key: int) -> str:
        if key in self.names:
            return self.names[key]
        crate, *_, last = self.doc["paths"][str(key)]["path"]
        self.crates_named.add(crate)
        return f"{crate}::{last}"

    def plain(self, value: Json) -> Json:
        """`value` without what callers cannot see: ids, import paths and parameters' names."""
        if isinstance(value, list):
            return [self.plain(it) for it in value]
        if not isinstance(value, dict):
            return value
        if "id" in value and "path" in value:
            return [self.name(value["id"]), self.plain(value["args"])]
        if "is_c_variadic" in value:
            inputs = [[name == "self", kind] for name, kind in value["inputs"]]
            return self.plain([inputs, value["output"]])
        plain = {key: self.plain(it) for key, it in value.items()}
        if "where_predicates" in plain:
            plain["where_predicates"].sort(key=json.dumps)
        return plain

    def facts(self) -> set[tuple[str, str]]:
        facts = [fact for path, item in self.exports.items() for fact in self.describe(path, item)]
        facts += [(f"the feature {it}", None) for it in self.package["features"]]
        # A type of another crate is a different type in that crate's next incompatible version.
        for it in self.package["dependencies"]:
            if it["kind"] is None and it["name"].replace("-", "_") in self.crates_named:
                facts.append((f"types of {it['name']}", re.findall(r"0\.\d+|\d+", it["req"])[0]))
        return {(label, json.dumps(detail, sort_keys=True)) for label, detail in facts}

    def describe(self, path: str, item: Json, context: Json = None) -> Iterator[Fact]:
        [(kind, inner)] = item["inner"].items()
        if kind == "function":
            header = inner["header"]
            signature = [inner["sig"], inner["generics"], header["is_async"], header["is_unsafe"]]
            yield f"fn {path}", [self.plain(signature), context]
            if header["is_const"]:
                yield f"fn {path} is const", None
        elif kind in ("struct", "enum", "variant"):
            yield f"{kind} {path}", self.plain(inner.get("generics"))
            yield from self.members(path, item, inner)
            for block in inner.get("impls", []):
                yield from self.implementation(path, self.item(block)["inner"]["impl"])
        elif kind == "module":
            yield f"mod {path}", None
        elif kind in ("constant", "assoc_const"):
            yield f"const {path}", self.plain(inner["type"])
        else:
            yield f"{kind} {path}", [self.plain(inner), context]

    def members(self, path: str, item: Json, inner: Json) -> Iterator[Fact]:
        """The variants of an enum, or the fields of a struct or variant."""
        shape = inner.get("kind")
        if "variants" in inner:
            keys, hidden = inner["variants"], inner["has_stripped_variants"]
        elif isinstance(shape, str):
            keys, hidden = [], False
        elif "tuple" in shape:
            keys, hidden = [it for it in shape["tuple"] if it is not None], None in shape["tuple"]
        else:
            [named] = shape.values()
            keys, hidden = named["fields"], named["has_stripped_fields"]
        members = [self.item(key) for key in keys]
        for position, member in enumerate(members):
            yield from self.describe(f"{path}::{member['name']}", member)
            if all(it["inner"].get("variant", {}).get("kind") == "plain" for it in members):
                number = member["inner"]["variant"]["discriminant"] or position
                yield f"{path}::{member['name']} as an integer", number
        if not hidden and "non_exhaustive" not in item["attrs"]:
            form = shape if shape is None or isinstance(shape, str) else list(shape)
            yield f"{path} can be matched in full", [form, sorted(it["name"] for it in members)]

    def implementation(self, path: str, block: Json) -> Iterator[Fact]:
        if block["blanket_impl"] or block["is_negative"]:
            return
        context = self.plain([block["generics"], block["for"], block["trait"]])
        members = [self.item(key) for key in block["items"]]
        if block["trait"] is None:
            for member in members:
                yield from self.describe(f"{path}::{member['name']}", member, context)
        elif (trait := self.name(block["trait"]["id"])) not in IGNORED_TRAITS:
            types = {it["name"]: it["inner"] for it in members if "assoc_type" in it["inner"]}
            yield f"{path} implements {trait}", [context, self.plain(types)]


def main(old_directory: str, new_directory: str) -> None:
    old = Api(old_directory)
    promised, offered = old.facts(), Api(new_directory, old).facts()
    if not old.exports:
        sys.exit("the old version's description has no items")
    labels = {label for label, _ in offered}
    broken = sorted(promised - offered)
    for label, _ in broken:
        print("changed:" if label in labels else "gone:", label, file=sys.stderr)
    if broken:
        sys.exit(f"{len(broken)} of {len(promised)} facts about the released API no longer hold")
    print(f"all {len(promised)} facts about the released API hold")


if __name__ == "__main__":
    main(*sys.argv[1:])
