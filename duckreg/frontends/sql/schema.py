"""A source's columns, from what `typeof` says of a struct of them."""

import functools
import re

# Quoted text is one token, so that its commas and brackets count for nothing.
_TOKEN = re.compile(r"""(?:"[^"]*")+|(?:'[^']*')+|[(),]|[^(),"']+""")
_FIELD = re.compile(r'(?s)\s*(?:"((?:[^"]|"")*)"|(\S+)) (.*)')


@functools.lru_cache(32)
def read_schema(struct: str) -> dict[str, str]:
    """Each column's type, by name. Callers share the result, and leave it as it is."""
    fields, depth = [""], 0
    for token in _TOKEN.findall(struct.removeprefix("STRUCT(")[:-1]):
        depth += (token == "(") - (token == ")")
        if token == "," and depth == 0:
            fields.append("")
        else:
            fields[-1] += token
    matches = filter(None, map(_FIELD.fullmatch, fields))
    return {match[2] or match[1].replace('""', '"'): match[3] for match in matches}
