"""Layer 0: the embedding formula of the text, and each family's for regions."""

from collections.abc import Callable
from dataclasses import dataclass

from .encoder import Encoder
from .layers import Layers


def embed_text(layers: Layers, encoder: Encoder, ids: str, positions: str) -> str:
    g, width = layers.g, encoder.text.width
    if encoder.position_offset:
        positions = g.op("Add", positions, g.constant(encoder.position_offset))
    words = g.op("Gather", g.weight("embeddings.word_embeddings.weight", encoder.vocabulary, width), ids)
    places = g.op("Gather", g.weight("embeddings.position_embeddings.weight", encoder.positions, width), positions)
    kind = _row(layers, "embeddings.token_type_embeddings", encoder.token_types, width, 0)
    return layers.norm(g.op("Add", g.op("Add", words, kind), places), "embeddings.LayerNorm", width)


def _row(layers: Layers, table: str, length: int, width: int, row: int) -> str:
    return layers.g.op("Gather", layers.g.weight(f"{table}.weight", length, width), layers.g.constant([row]))


@dataclass(frozen=True)
class RegionTerms:
    """The terms that a region formula is written in."""

    layers: Layers
    encoder: Encoder
    width: int
    feature_input: tuple[str, int]  # value and width
    box_input: tuple[str, int]

    def features(self, group: str) -> str:
        return self.layers.linear(self.feature_input[0], group, self.width, self.feature_input[1])

    def boxes(self, group: str) -> str:
        return self.layers.linear(self.box_input[0], group, self.width, self.box_input[1])

    def row(self, table: str, length: int, row: int) -> str:
        return _row(self.layers, table, length, self.width, row)

    def norm(self, group: str, *terms: str) -> str:
        total = terms[0]
        for term in terms[1:]:
            total = self.layers.g.op("Add", total, term)
        return self.layers.norm(total, group, self.width)


def _vilbert(t: RegionTerms) -> str:
    features, boxes = t.features("v_embeddings.image_embeddings"), t.boxes("v_embeddings.image_location_embeddings")
    return t.norm("v_embeddings.LayerNorm", features, boxes)


def _lxmert(t: RegionTerms) -> str:
    features = t.norm("v_embeddings.ImgLayerNorm", t.features("v_embeddings.image_embeddings"))
    boxes = t.norm("v_embeddings.LocLayerNorm", t.boxes("v_embeddings.image_location_embeddings"))
    g = t.layers.g
    return g.op("Mul", g.op("Add", features, boxes), g.constant(0.5, g.dtype))


def _uniter(t: RegionTerms) -> str:
    features = t.norm("embeddings.image_layer_norm", t.features("embeddings.image_embeddings"))
    boxes = t.norm("embeddings.image_location_layer_norm", t.boxes("embeddings.image_location_embeddings"))
    kind = t.row("embeddings.token_type_embeddings", t.encoder.token_types, 1)
    return t.norm("embeddings.v_LayerNorm", features, boxes, kind)


def _visualbert(t: RegionTerms) -> str:
    place = t.row("embeddings.position_embeddings_visual", t.encoder.positions, 0)
    kind = t.row("embeddings.token_type_embeddings_visual", t.encoder.token_types, 1)
    return t.norm("embeddings.LayerNorm", t.features("embeddings.projection"), place, kind)


REGION_FORMULAS: dict[str, Callable[[RegionTerms], str]] = {
    "lxmert": _lxmert,
    "uniter": _uniter,
    "vilbert": _vilbert,
    "visualbert": _visualbert,
}


def embed_regions(layers: Layers, encoder: Encoder, features: str, boxes: str) -> str:
    image, regions = encoder.region_input, encoder.regions
    assert image and regions
    terms = RegionTerms(layers, encoder, regions.width, (features, image.feature_width), (boxes, image.box_width))
    return REGION_FORMULAS[image.formula](terms)
