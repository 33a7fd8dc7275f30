"""Gives the API's fields their docstrings as descriptions.

pydantic could do so by itself, but it would then parse the models' source at the start of every command and agent.
"""

import ast
import inspect
from functools import cache
from itertools import pairwise

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import ModelSchema

from legation.api.base import Model


class WithDocstrings(GenerateJsonSchema):
    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        generated, model = super().model_schema(schema), schema["cls"]
        parents = (parent for parent in reversed(model.__mro__) if issubclass(parent, Model))
        docstrings = {name: text for parent in parents for name, text in _docstrings(parent).items()}
        for name, field in model.model_fields.items():
            if name in docstrings:
                generated["properties"][field.alias].setdefault("description", docstrings[name])
        return generated


@cache
def _docstrings(model: type[BaseModel]) -> dict[str, str]:
    (definition,) = ast.parse(inspect.getsource(model)).body
    assert isinstance(definition, ast.ClassDef)
    found = {}
    for pair in pairwise(definition.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                found[name] = inspect.cleandoc(text)
    return found
