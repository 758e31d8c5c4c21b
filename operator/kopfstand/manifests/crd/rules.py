"""Whether a new CEL rule can refuse an object that has none of the fields that are new. Pure."""

import ast
import re
from collections.abc import Collection


def spares_old_objects(rule: str, new_fields: Collection[str]) -> bool:
    """Whether the rule is sure to hold wherever `new_fields` are absent.

    CEL's logic is close enough to Python's to borrow its parser. What does not parse is not spared.
    """
    text = re.sub(r"'(?:\\.|[^'\\])*'" r'|"(?:\\.|[^"\\])*"', "text", " ".join(rule.split()))
    text = re.sub("!(?!=)", "~", text).replace("&&", " and ").replace("||", " or ")
    # One conditional at the top, `a ? b : c`.
    text = re.sub(r"^([^?]+)\?([^?:]+):([^?:]+)$", r"(\2) if (\1) else (\3)", text)
    try:
        return _truth(ast.parse(text.strip(), mode="eval").body, new_fields) is True
    except (SyntaxError, ValueError):
        return False


def _truth(node: ast.expr, absent: Collection[str]) -> bool | None:
    """True or False if the absence of those fields settles it, and None if not."""
    match node:
        case ast.Name("true" | "false" as name):
            return name == "true"
        case ast.Call(ast.Name("has"), [ast.Attribute(ast.Name("self" | "oldSelf"), field)]) if (
            field in absent
        ):
            return False
        case ast.UnaryOp(ast.Invert(), operand):
            value = _truth(operand, absent)
            return None if value is None else not value
        case ast.BoolOp(operator, operands):
            values = [_truth(each, absent) for each in operands]
            # One True settles an `or`, and one False settles an `and`.
            decisive = isinstance(operator, ast.Or)
            if decisive in values:
                return decisive
            return None if None in values else not decisive
        case ast.Compare(left, [ast.Eq() | ast.NotEq() as comparison], [right]):
            a, b = _truth(left, absent), _truth(right, absent)
            return None if None in (a, b) else (a == b) == isinstance(comparison, ast.Eq)
        case ast.IfExp(test, yes, no) if (value := _truth(test, absent)) is not None:
            return _truth(yes if value else no, absent)
    return None
