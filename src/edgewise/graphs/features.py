"""How a model's graphs were turned into numbers. A model stores this, so that prediction does the same or refuses."""

from typing import Literal

import msgspec

from edgewise.errors import InputError


class SmilesFeatures(msgspec.Struct, frozen=True, tag="smiles"):
    """Atoms and bonds as `torch_geometric.utils.from_smiles` describes them, with its two options.

    The scheme `from_smiles` is its 9 and 3 columns of categories, for embeddings; `one_hot` spells each one out.
    """

    scheme: Literal["from_smiles", "one_hot"] = "from_smiles"
    with_hydrogen: bool = False
    kekulize: bool = False

    def __str__(self) -> str:
        options = "".join(f"+{name}" for name in ("with_hydrogen", "kekulize") if getattr(self, name))
        return f"SMILES as {self.scheme}{options}"


class Columns(msgspec.Struct, frozen=True):
    """Real-valued attributes, followed by each column of labels, one-hot over the values listed for it."""

    attributes: int = 0
    labels: tuple[tuple[int, ...], ...] = ()

    @property
    def width(self) -> int:
        return self.attributes + sum(map(len, self.labels))


class TUFeatures(msgspec.Struct, frozen=True, tag="tu"):
    """The files of a TUDataset. Nodes with neither attributes nor labels get a one."""

    nodes: Columns
    edges: Columns = Columns()

    def __str__(self) -> str:
        return f"TUDataset files with {self.nodes.attributes} attributes and {len(self.nodes.labels)} labels per node"


type Features = SmilesFeatures | TUFeatures


def parse_features(text: str) -> SmilesFeatures:
    """Read a scheme and its options, as `from_smiles+with_hydrogen`."""
    scheme, *options = text.replace("-", "_").split("+")
    try:
        if unknown := set(options) - {"with_hydrogen", "kekulize"}:
            raise msgspec.ValidationError(unknown)
        return msgspec.convert({"scheme": scheme} | dict.fromkeys(options, True), SmilesFeatures)
    except msgspec.ValidationError:
        raise InputError(
            f"features are from_smiles or one_hot, perhaps with +with_hydrogen or +kekulize, but not {text!r}"
        ) from None
