"""The table of a build's layers and their estimated resources."""

from collections.abc import Sequence

from tritflow_common.tables import format_table
from tritflow_hw.manifest import LayerEntry, Manifest, ResourceEstimate
from tritflow_ir.summary import LayerSummary


def format_layer_table(
    manifest: Manifest, block_ram_name: str, summaries: Sequence[LayerSummary] = ()
) -> str:
    """`summaries` adds each layer's kind, inputs and weights. An empty column is omitted."""

    def format_resources(counts: LayerEntry | ResourceEstimate) -> dict[str, str]:
        return {
            "LUT": f"{counts.luts:,}",
            "DSP": str(counts.dsps),
            block_ram_name: str(counts.bram18s),
        }

    rows = [
        {
            "layer": entry.name,
            "output": " x ".join(map(str, entry.shape)),
            "busy": str(entry.cycles),
            **(format_resources(entry) if manifest.architecture == "dataflow" else {}),
            "datapath": entry.datapath,
        }
        for entry in manifest.layers
    ]
    for row, summary in zip(rows, summaries, strict=False):
        row |= {"layer": summary.name, "kind": summary.kind, "weights": summary.weight_format}
        row["inputs"] = ", ".join(summary.input_names)
    total = format_resources(manifest.estimate)
    rows.append({"layer": "whole design", **total, "datapath": "(estimates)"})
    columns = "layer", "kind", "inputs", "weights", "output", "busy", *total, "datapath"
    headings = [name for name in columns if any(row.get(name) for row in rows)]
    return format_table(
        [headings, *([row.get(heading, "") for heading in headings] for row in rows)],
        left_columns=[
            index for index, heading in enumerate(headings) if heading not in ("busy", *total)
        ],
    )
