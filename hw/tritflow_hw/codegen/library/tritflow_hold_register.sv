// Holds the data of each beat until the next beat. Latency is 1 cycle.
`default_nettype none

module tritflow_hold_register #(
    parameter int WIDTH = 8
) (
    input  wire              clk,
    input  wire              rst,
    input  wire              in_valid,
    input  wire  [WIDTH-1:0] in_data,
    output logic             out_valid,
    output logic [WIDTH-1:0] out_data
);
  /* verilator lint_off GENUNNAMED */
  if (WIDTH < 1) $error("WIDTH must be at least 1");
  /* verilator lint_on GENUNNAMED */

  always_ff @(posedge clk) begin
    out_valid <= !rst && in_valid;
    if (out_valid) out_data <= in_data;
  end
endmodule

`default_nettype wire
