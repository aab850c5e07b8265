// Counts positions modulo COUNT on `step`, and gives the index of the segment that holds the current
// one. SEGMENT_ENDS has each segment's last position in 32 bits, the first segment's lowest.
`default_nettype none

module tritflow_segment_counter #(
    parameter int                          COUNT         = 4,
    parameter int                          SEGMENT_COUNT = 1,
    parameter logic [32*SEGMENT_COUNT-1:0] SEGMENT_ENDS  = COUNT - 1,
    parameter int                          INDEX_WIDTH   = SEGMENT_COUNT > 1 ? $clog2(SEGMENT_COUNT) : 1
) (
    input  wire                   clk,
    input  wire                   rst,
    input  wire                   step,
    output wire [INDEX_WIDTH-1:0] index,
    output wire                   last
);
  /* verilator lint_off GENUNNAMED */
  if (COUNT < 1) $error("COUNT must be at least 1");
  if (SEGMENT_COUNT < 1 || SEGMENT_COUNT > COUNT) $error("SEGMENT_COUNT must be from 1 to COUNT");
  if (SEGMENT_COUNT > 1 && 32'(SEGMENT_ENDS >> 32 * (SEGMENT_COUNT - 1)) != COUNT - 1)
    $error("SEGMENT_ENDS must end with COUNT - 1");
  if (INDEX_WIDTH < 1) $error("INDEX_WIDTH must be at least 1");
  if (INDEX_WIDTH < $clog2(SEGMENT_COUNT))
    $error("INDEX_WIDTH must be at least $clog2(SEGMENT_COUNT)");
  /* verilator lint_on GENUNNAMED */

  localparam int POSITION_WIDTH = COUNT > 1 ? $clog2(COUNT) : 1;

  wire [POSITION_WIDTH-1:0] position;
  wire last_in_segment = position == SEGMENT_ENDS[32*index+:POSITION_WIDTH];

  /* verilator lint_off PINCONNECTEMPTY */
  tritflow_counter #(.COUNT(COUNT)) position_counter (
      .clk, .rst, .step, .index(position), .last, .last_d());
  tritflow_counter #(.COUNT(SEGMENT_COUNT)) segment_counter (
      .clk, .rst, .step(step && last_in_segment), .index, .last(), .last_d());
  /* verilator lint_on PINCONNECTEMPTY */
endmodule

`default_nettype wire
