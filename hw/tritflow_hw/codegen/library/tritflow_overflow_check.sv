// In simulation only: reports an error if a FIFO is made to hold more than CAPACITY words. The
// check starts at the first reset, and reports once per reset.
`default_nettype none

`ifndef SYNTHESIS
module tritflow_overflow_check #(
    parameter int CAPACITY = 1
) (
    input wire clk,
    input wire rst,
    input wire push,
    input wire pop
);
  /* verilator lint_off GENUNNAMED */
  if (CAPACITY < 1) $error("CAPACITY must be at least 1");
  /* verilator lint_on GENUNNAMED */

  /* verilator lint_off PROCASSINIT */
  logic enabled_q = 1'b0;
  longint cycle_q = 0;
  /* verilator lint_on PROCASSINIT */
  int occupancy_q;

  always @(posedge clk) begin
    cycle_q <= cycle_q + 1;
    if (push != pop) occupancy_q <= occupancy_q + (push ? 1 : -1);
    if (rst) begin
      enabled_q   <= 1'b1;
      occupancy_q <= 0;
    end else if (enabled_q && push && !pop && occupancy_q == CAPACITY) begin
      enabled_q <= 1'b0;
      $error("FIFO overflow in %m: more than %0d words, at cycle %0d", CAPACITY, cycle_q);
    end
  end
endmodule
`endif

`default_nettype wire
