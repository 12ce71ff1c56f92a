"""A grammar of functions of a row, and a generator of random ones."""

import math
import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from tests.vectorize.edge_values import (
    ASCII_STRINGS,
    DECIMALS,
    FLOATS,
    LARGE_INTS,
    SMALL_INTS,
    UNICODE_STRINGS,
)

COLUMNS = {
    "int": "ij",
    "float": "xy",
    "str": "st",
    "bool": "b",
    "decimal": "mn",
    "date": "d",
    "datetime": "w",
}
COLUMNS |= {"duration": "e", "strs": "l", "ints": "k"}
LITERALS = {
    "int": [*map(repr, SMALL_INTS * 3 + LARGE_INTS), "2**70", "LIMIT"],
    "float": [*map(repr, FLOATS[:-3]), "math.nan", "math.inf", "0.05"],
    "str": list(map(repr, ASCII_STRINGS[:16] + UNICODE_STRINGS[:4])),
    "bool": ["True", "False"],
    "decimal": [f"Decimal({text!r})" for text in (*DECIMALS, "-0", "1E+2", "0.055", "NaN")],
    "date": ["date(1995, 3, 15)", "date(2020, 1, 1)"],
    "datetime": ["datetime(2020, 1, 1, 12)"],
    "duration": ["timedelta(days=90)", "timedelta(hours=-5)"],
    "strs": ["['a', 'b']", "[]", "('ab', '')"],
    "ints": ["[1, 2]", "(0,)"],
}
# In a template, `<name>` is an expression of that type, and `<a|b>` is one of the alternatives.
TEMPLATES = {
    "int": """(<int> <+|-|*|//|%|&|^> <int>) ; (<bool> <+|*> <int>) ; (<-|~|+><int>) ; abs(<int>) ; len(<str>)
        ; len(<strs>) ; int(<str>) ; int(<number>) ; <round|math.floor|math.ceil>(<float>)
        ; <min|max>(<int>, <int>)
        ; <sum|min|max>(<ints>) ; <ints>[<index>] ; <str>.<find|count|index>(<text>) ; <date>.<year|month|day>
        ; <datetime>.<year|day|hour|minute|second|microsecond> ; <date>.<weekday|isoweekday>() ; COUNTS[<str>]
        ; <duration>.<days|seconds> ; COUNTS.get(<str>, <int>) ; (<int> ** <0|2|3|-1>) ; clamp(<int>)
        ; (<int> % 4)
        ; sum(len(v) for v in <strs> if <bool>) ; <strs>.<count|index>(<str>)
        ; divmod(<int>, <int>)[<0|1>]
        ; (<int> SHIFT 3)
        ; Point(<int>, <any>).x ; Pair(<any>, <int>)<[1]|.right>""",
    "float": """(<float> <+|-|*|/|//|%> <number>) ; (<int> <+|/|*|%> <float>) ; (<int> / <int>) ; float(<str>)
        ; float(<number>) ; float(<decimal>) ; <abs|-|math.sqrt|math.log>(<float>)
        ; round(<float>, <0|1|2|-1>)
        ; <min|max>(<float>, <number>) ; <duration>.total_seconds()
        ; <sum|max>([<float>, <float>, <number>]) ; <sum|min|max>(<float> * len(v) for v in <strs>)""",
    "decimal": """(<decimal> <+|-|*|*|/> <decimal>) ; (<int> <+|-|*> <decimal>) ; (<decimal> <*|-> <int>)
        ; <abs|->(<decimal>) ; Decimal(<str>) ; Decimal(<int>) ; <min|max>(<decimal>, <decimal>)""",
    "str": """<str>.<lower|upper|title|capitalize|swapcase|casefold|strip|lstrip|rstrip>()
        ; <str>.strip(<text>)
        ; <str>[<index>] ; <str>[<bound>:<bound>] ; <str>[::-1] ; (<str> + <str>) ; (<str> * <0|2>)
        ; <strs>[<index>]
        ; <str>.replace(<text>, <text>) ; <text>.join(<strs>) ; str(<any>) ; f"{<str>}-{<int>}"
        ; f"{<number>:.2f}"
        ; NAMES[<int>] ; LABELS.get(<int>, 'other') ; ('%s:%d' % (<str>, <int>)) ; <min|max>(<str>, <str>)
        ; ''.join(c for c in <str> if c.isalpha()) ; str.lower(<str>) ; <min|max>(<strs>, key=len)
        ; <str>.<partition|rpartition>(<text>)[<index>] ; <str>.translate(TRANSLATION)
        ; re.sub(<pattern>, <''|'é '|r'\\n'>, <str>) ; SEPARATOR.sub(<str>, <str>)
        ; <match><[0]|[1]|[2]|[-1]|['b']|[True]|.group()|.group(1)|.group('a')|.string>
        ; (lambda u: u[1] if u else <str>)(<match>)""",
    "bool": """(<number> <comparison> <number>) ; (<decimal> <comparison> <number>)
        ; (<str> <comparison> <str>)
        ; (<decimal> <comparison> <decimal>) ; (<date> <comparison> <date>) ; (<any> <==|!=> <any>)
        ; (not <any>)
        ; (<datetime> <comparison> <datetime>) ; (<int> <comparison> <number> <comparison> <int>)
        ; bool(<any>)
        ; (<any> is <None|not None|True>) ; (<bool> <and|or|&> <bool>)
        ; (<str> <in|not in> <WORDS|COUNTS|('a', '')>)
        ; (<any> in <NUMBERS|LABELS|WORDS|(1.0, 2)>) ; (<str> in <str>) ; (<str> in <strs>)
        ; (<float> in [<float>, 1])
        ; <str>.<startswith|endswith>(<'a'|''|('b', ' ')|'é'>)
        ; <str>.<isdigit|isalpha|isalnum|isupper|islower>()
        ; <any_|all>(<bool> for v in <strs>) ; any(v in <str> for v in ('a', ','))
        ; isinstance(<any>, <int_|(str, float)>)
        ; math.isnan(<float>) ; ('i' in row) ; (<duration> <comparison> <duration>)
        ; (not <match>) ; (<match> is <None|not None>) ; (<match> == <any>) ; isinstance(<match>, str)""",
    "date": "(<date> <+|-> <duration>) ; <datetime>.date() ; max(<date>, <date>)",
    "datetime": "(<datetime> <+|-> <duration>)",
    "duration": """(<date> - <date>) ; (<datetime> - <datetime>) ; timedelta(<int>) ; timedelta(minutes=<int>)
        ; (<duration> <+|-> <duration>) ; (<duration> * <int>)""",
    "strs": """<str>.split() ; <str>.split(<text>) ; <str>.split(<None|','|'::'>, <0|1|2>)
        ; <strs>[<bound>:<bound>]
        ; [<str> for v in <strs>] ; [v for v in <strs> if <bool>] ; [<str>, <str>] ; list(<str>)
        ; sorted(<strs>)
        ; (<strs> + <strs>) ; list(<filter(None|map(str.strip>, <strs>)) ; [*<strs>, <str>] ; tuple(<strs>)
        ; [u + v for u in <strs> for v in <strs>] ; [u + v for u, v in zip(<strs>, <strs>)]
        ; <str>.rsplit(<text>) ; <str>.rsplit(<None|','|' '>, <0|1|2>)
        ; re.<findall|split>(<pattern>, <str><|, flags=re.I|, flags=re.A|, flags=re.X>)
        ; SEPARATOR.<findall|split>(<any>)
        ; re.compile(<pattern>, re.UNICODE).<findall|split>(<str>)
        ; re.findall(r'(a)?.', <str>) ; <match>.<groups()|groups('')|group(1, 0)>
        ; (lambda u: list(u.groupdict().items()) if u else [])(<match>)""",
    "ints": """[<int> for v in <strs>] ; list(map(<int_|len>, <strs>)) ; [<int>, <int>]
        ; list(range(<int> % 4))
        ; [n for n, v in enumerate(<strs>) if v] ; <ints>[<bound>:] ; list(range(<int> % 3, 4))""",
    "record": """(<any>, <any>) ; {'p': <any>, 'i': <any>} ; {**row, '<i|z|s>': <any>} ; row
        ; [<any>, <any>] ; None
        ; (<str>, (<int>, <any>)) ; dict(row, z=<any>) ; Point(<any>, <any>)
        ; Pair(<any>, right=<any>) ; <any>
        ; {<str>: <any>} ; (<any>, <any>, None)[<int>] ; row.get('<i|s|missing>', <any>)
        ; [(u, v) for u, v in {'a': <any>, 'b': <any>}.items()]""",
}
ALTERNATIVES = {
    "number": ["<int>", "<float>", "<bool>"],
    "any": [f"<{name}>" for name in (*COLUMNS, *["int", "str", "float", "bool"] * 3)],
    "comparison": ["==", "!=", "LESS", "LESS=", "GREATER", "GREATER="],
    "predicate": [
        *[
            "(<predicate> <and|or> <predicate>)",
            "(not <predicate>)",
            "(<predicate> and <predicate>)",
            "<any>",
        ],
        *[
            "(<number> <comparison> <number>)",
            "(<decimal> <comparison> <number>)",
            "(<any> is <None|not None>)",
        ],
        *[f"(<{name}> <comparison> <{name}>)" for name in ("str", "date", "datetime", "decimal")],
        *["(<str> <in|not in> WORDS)", "(<int> in (1, 2))", "<str>.startswith(<text>)"],
    ],
    "match": [
        *["re.<search|match|fullmatch>(<pattern>, <str><|, re.I|, flags=re.A>)", "(<match> or <match>)"],
        *["FIELDS.<search|match|fullmatch>(<str>)"] * 4,
        "FIELDS.search(<any>)",
    ],
    "index": ["0", "1", "-1", "2", "<int>"],
    "bound": ["", "", "1", "-1", "2", "-3", "100", "<int>"],
    "pattern": [
        *map(repr, (r"\w+", r"\W+", r"\b\w+\b", r"\s", r"\S+", r"\d+", "[a-c']+", r"[^A-Z\s]")),
        *map(repr, ("", " ", "a|b+", r"\d*", r"^.", r"(?:\w\s?)+$")),
        *map(repr, ("[^é]+", "é+", ",", r"\++", r"[\]:.]")),
    ],
    "text": ["','", "' '", "'a'", "'::'", "''", "'é'", "'ab '"],
}
TOKENS = {"LESS": "<", "GREATER": ">", "SHIFT": ">>", "any_": "any", "int_": "int"}


@dataclass
class Point:
    x: object
    y: object


class Pair(NamedTuple):
    left: object
    right: object


def clamp(value, maximum=100):
    if value < 0:
        return 0
    return min(value, maximum)


NAMESPACE = {
    **{each.__name__: each for each in (math, re, date, datetime, timedelta, Decimal, Point, Pair, clamp)},
    "LIMIT": 5,
    "TRANSLATION": str.maketrans({"a": "xé", ",": None, "ß": "s", "7": "\0"}),
    "FIELDS": re.compile(r"(?P<b>\w*)(?P<a>[,\s]\S*)?"),
    "SEPARATOR": re.compile(r"[,\s]+"),
    "WORDS": {"a", "ab", "ß", ""},
    "NUMBERS": frozenset([0, 3, 2**53 + 1, None]),
    "COUNTS": {"a": 1, "b": 2**62, "": 0, "12": -1, "ß": 4},
    "LABELS": {0: "zero", 1: "one", -7: None},
    "NAMES": ("p", "q", "é"),
}


class FunctionGenerator:
    """Writes the source of random functions of a row."""

    def __init__(self, rng):
        self.rng = rng
        self.variables = []
        self.has_item = False

    def expand(self, template, depth):
        source, *parts = template.split("<")
        for part in parts:
            name, text = part.split(">", 1)
            had_item, self.has_item = (
                self.has_item,
                self.has_item or ("for v in" in template and "strs" not in name),
            )
            source += self.generate_expression(name, depth) + text
            self.has_item = had_item
        return source

    def generate_expression(self, name, depth):
        rng = self.rng
        if "|" in name:
            return rng.choice(name.split("|"))
        if name in ALTERNATIVES:
            return self.expand(rng.choice(ALTERNATIVES[name]), depth)
        if name != "record" and (depth <= 0 or rng.random() < 0.2):
            variables = [variable for variable, type_name in self.variables if type_name == name]
            variables += ["v", "v"] * (self.has_item and name == "str")
            columns = [f"row[{column!r}]" for column in COLUMNS[name]]
            return (
                f"({rng.choice(LITERALS[name])})" if rng.random() < 0.25 else rng.choice(columns + variables)
            )
        if rng.random() < 0.15:
            other = rng.choice([name, name, name, "any"])
            forms = [
                f"(<{name}> if <any> else <{other}>)",
                f"(<{name}> <and|or> <{other}>)",
                f"(<{name}> if <bool> else None)",
            ]
            return self.expand(rng.choice(forms), depth - 1)
        templates = TEMPLATES[name].split(";")
        [template] = rng.choices(templates, [1 + each.count("|") for each in templates])
        return self.expand(template.strip(), depth - 1)

    def generate_block(self, keyword, depth):
        """Return lines that end by returning or yielding. `keyword` is "return" or "yield"."""
        rng, lines, variable_count = self.rng, [], len(self.variables)

        def generate_nested_block():
            return ["    " + line for line in self.generate_block(keyword, depth - 1)]

        for _ in range(rng.randint(0, 2) if depth else 0):
            variable, type_name = f"a{rng.randrange(10**6)}", rng.choice(list(COLUMNS))
            match rng.randrange(11):
                case 0 | 1:
                    lines += [self.expand("if <bool>:", 2), *generate_nested_block()]
                case 2:
                    lines += self.expand(
                        f"{variable} = <{type_name}>\nif <any>:\n    {variable} <=|+=> <{type_name}>", 1
                    ).split("\n")
                    self.variables.append((variable, type_name))
                case 3:
                    lines.append(self.expand(f"{variable}, <_|*_|*_, _> = <strs>", 1))
                    self.variables.append((variable, "str"))
                case 4 if keyword == "yield":
                    lines.append(self.expand(f"for {variable} in <strs>:", 2))
                    self.variables.append((variable, "str"))
                    lines += [self.expand("    if <bool>: continue", 1)] * rng.randint(
                        0, 1
                    ) + generate_nested_block()
                    self.variables.pop()
                case 5:
                    lines.append(
                        self.expand(rng.choice(["row['<i|z>'] = <any>", "if <bool>: row['z'] = <int>"]), 1)
                    )
                case 6:
                    lines += [
                        "try:",
                        *generate_nested_block(),
                        "except (ValueError, TypeError):",
                        f"    {keyword} 'bad'",
                    ]
                case 7:
                    lines.append(
                        self.expand(rng.choice(["assert <any>", "if <bool>: raise ValueError('bad')"]), 1)
                    )
                case 8:
                    template = (
                        f"{variable} = []\nfor v in <strs>:\n    if <bool>: {variable}.<append|extend>(<str>)"
                    )
                    lines += self.expand(template, 1).split("\n")
                    self.variables.append((variable, "strs"))
                case 9:
                    type_name = rng.choice(["int", "int", "float", "str"])
                    template = f"{variable} = <{type_name}>\nfor v in <strs>:\n"
                    lines += self.expand(template + f"    if <bool>: {variable} += <{type_name}>", 1).split(
                        "\n"
                    )
                    self.variables.append((variable, type_name))
                case _:
                    lines.append(self.expand(f"{variable} = <{type_name}>", 2))
                    self.variables.append((variable, type_name))
        lines.append(
            self.expand(
                f"{keyword} <record|any>".replace("record|any", rng.choice(["record", "any"])),
                rng.randint(1, 3),
            )
        )
        del self.variables[variable_count:]
        return lines

    def generate_function(self):
        """Return a role and the source of a function named `fn`."""
        role, keyword = self.rng.choice([("map", "return")] * 3 + [("map", "yield"), ("filter", "return")])
        source = "\n    ".join(["def fn(row):", *self.generate_block(keyword, self.rng.randint(0, 2))])
        if self.rng.random() < 0.1:
            role, source = (
                "flat_map",
                self.expand(f"def fn(row):\n    return {self.rng.choice(['<strs>', '<record>'])}", 3),
            )
        elif self.rng.random() < 0.1:
            role, source = "filter", self.expand("def fn(row):\n    return <predicate>", 0)
        for token, text in TOKENS.items():
            source = source.replace(token, text)
        return role, source
