// Outputs each input beat COUNT times, INTERVAL cycles apart, the first in the same cycle. Every
// LINE_LENGTH-th beat is output only LAST_COUNT times. The source holds its data, so this block has
// no data ports.
`default_nettype none

module tritflow_repeater #(
    parameter int COUNT       = 2,
    parameter int INTERVAL    = 1,
    parameter int LINE_LENGTH = 1,
    parameter int LAST_COUNT  = COUNT,
    parameter int INDEX_WIDTH = $clog2(COUNT)
) (
    input  wire                   clk,
    input  wire                   rst,
    input  wire                   in_valid,
    output wire                   out_valid,
    output wire [INDEX_WIDTH-1:0] index
);
  /* verilator lint_off GENUNNAMED */
  if (COUNT < 2) $error("COUNT must be at least 2");
  if (INTERVAL < 1) $error("INTERVAL must be at least 1");
  if (LINE_LENGTH < 1) $error("LINE_LENGTH must be at least 1");
  if (LAST_COUNT < 1 || LAST_COUNT > COUNT) $error("LAST_COUNT must be from 1 to COUNT");
  if (INDEX_WIDTH != $clog2(COUNT)) $error("INDEX_WIDTH must be $clog2(COUNT)");
  /* verilator lint_on GENUNNAMED */

  logic busy_q, repeat_q;
  wire last, last_in_line, ready_d;
  wire early_last = LAST_COUNT != COUNT && last_in_line && index == INDEX_WIDTH'(LAST_COUNT - 1);
  wire busy_d = out_valid ? !(last || early_last) : busy_q;
  assign out_valid = in_valid || repeat_q;

  /* verilator lint_off PINCONNECTEMPTY */
  tritflow_counter #(.COUNT(COUNT)) repeat_counter (
      .clk, .rst(rst || (out_valid && early_last)), .step(out_valid), .index, .last, .last_d());
  tritflow_counter #(.COUNT(LINE_LENGTH)) line_counter (
      .clk, .rst, .step(out_valid && !busy_d), .index(), .last(last_in_line), .last_d());
  tritflow_rate_limiter #(.INTERVAL(INTERVAL)) rate_limiter (
      .clk, .rst, .fire(out_valid), .last(1'b0), .ready(), .ready_d);
  /* verilator lint_on PINCONNECTEMPTY */

  always_ff @(posedge clk) begin
    busy_q   <= !rst && busy_d;
    repeat_q <= !rst && busy_d && ready_d;
  end
endmodule

`default_nettype wire
