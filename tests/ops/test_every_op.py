"""Every dtype combination of every op, on the shapes and layouts that `opforge verify` tries."""

import pytest
from opforge._verify import check_variant, describe_variant
from support import DEFINITIONS


def variants(*, with_product):
    return [
        pytest.param(library, definition, choices, id=f"{library}.{describe_variant(definition, choices)}")
        for library, definitions in DEFINITIONS.items()
        for definition in definitions
        if bool(definition.product_operand) == with_product and library != "functions"
        for choices in definition.variants()
    ]


@pytest.mark.parametrize(("library", "definition", "choices"), variants(with_product=True))
def test_product(on_each, library, definition, choices):
    assert check_variant(getattr(on_each, library), DEFINITIONS[library], definition, choices, on_each.device) is None


@pytest.mark.parametrize(("library", "definition", "choices"), variants(with_product=False))
def test_elementwise(on, library, definition, choices):
    assert check_variant(getattr(on, library), DEFINITIONS[library], definition, choices, on.device) is None
