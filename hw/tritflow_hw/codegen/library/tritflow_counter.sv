// A modulo-COUNT counter that increments on `step`. `last` is the registered flag
// index == COUNT - 1, and `last_d` is its next value.
`default_nettype none

module tritflow_counter #(
    parameter int COUNT       = 2,
    parameter int INDEX_WIDTH = COUNT > 1 ? $clog2(COUNT) : 1
) (
    input  wire                    clk,
    input  wire                    rst,
    input  wire                    step,
    output logic [INDEX_WIDTH-1:0] index,
    output logic                   last,
    output wire                    last_d
);
  /* verilator lint_off GENUNNAMED */
  if (COUNT < 1) $error("COUNT must be at least 1");
  if (INDEX_WIDTH < 1) $error("INDEX_WIDTH must be at least 1");
  if (INDEX_WIDTH < $clog2(COUNT)) $error("INDEX_WIDTH must be at least $clog2(COUNT)");
  /* verilator lint_on GENUNNAMED */

  if (COUNT == 1) begin : g_constant
    wire unused = &{clk, rst, step};
    assign index  = '0;
    assign last   = 1'b1;
    assign last_d = 1'b1;
  end else begin : g_count
    localparam bit IS_POWER_OF_TWO = COUNT == 2 ** INDEX_WIDTH;
    assign last_d = step ? index == INDEX_WIDTH'(COUNT - 2) : last;

    always_ff @(posedge clk) begin
      if (rst || (!IS_POWER_OF_TWO && step && last)) index <= '0;
      else if (step) index <= index + 1'b1;
      last <= rst ? 1'b0 : last_d;
    end
  end
endmodule

`default_nettype wire
