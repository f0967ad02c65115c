"""The one encoder that every built-in family is an instance of: gated attention and feed-forward sub-layers."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Stream:
    """The text or the regions: their sizes, and the sub-layers in which they take part."""

    width: int
    heads: int
    inner: int
    activation: str
    attends_text: list[int]
    attends_regions: list[int]
    feeds_forward: list[int]
    # By sub-layer index (as text, like the JSON that they come from), where a size differs from the above.
    attention_widths: dict[str, int] = field(default_factory=dict)
    head_counts: dict[str, int] = field(default_factory=dict)
    inner_widths: dict[str, int] = field(default_factory=dict)

    def attends(self, index: int) -> bool:
        return index in self.attends_text or index in self.attends_regions

    def is_active(self, index: int) -> bool:
        return self.attends(index) or index in self.feeds_forward


@dataclass(frozen=True)
class RegionInput:
    """What a multimodal model expects of an image."""

    formula: str  # a key of embeddings.REGION_FORMULAS
    feature_width: int
    box_width: int  # 4 corners, or 5 with the area
    global_region: str | None  # "first" or "last": where a row for the whole image goes


@dataclass(frozen=True)
class Encoder:
    """Make a new field `kw_only`, with a default: see `manifest.identity`."""

    text: Stream
    vocabulary: int
    positions: int
    token_types: int
    epsilon: float
    position_offset: int = 0
    sublayers_per_layer: int = 1  # text models count whole blocks of two
    regions: Stream | None = None
    region_input: RegionInput | None = None
    shared: list[int] = field(default_factory=list)  # sub-layers in which regions use the text's weights

    @property
    def streams(self) -> list[Stream]:
        return [self.text, self.regions] if self.regions else [self.text]

    @property
    def layers(self) -> list[int]:
        last = max(max(s.attends_text + s.attends_regions + s.feeds_forward, default=-1) for s in self.streams)
        return list(range((last + 1) // self.sublayers_per_layer + 1))

    @property
    def default_layers(self) -> list[int]:
        """All layers of a text model; otherwise the text feed-forward outputs that have seen the image."""
        if not self.text.attends_regions:
            return self.layers
        return [index + 1 for index in self.text.feeds_forward if index > min(self.text.attends_regions)]
