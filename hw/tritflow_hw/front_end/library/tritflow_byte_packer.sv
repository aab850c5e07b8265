// Packs bytes into beats, the first in the lowest lane. A frame's last beat is padded with zeros.
`default_nettype none

module tritflow_byte_packer #(
    parameter int LANE_COUNT = 2
) (
    input  wire                     clk,
    input  wire                     rst,
    input  wire                     in_valid,
    output wire                     in_ready,
    input  wire  [             7:0] in_data,
    input  wire                     in_last,
    output logic                    out_valid,
    input  wire                     out_ready,
    output logic [8*LANE_COUNT-1:0] out_data,
    output logic                    out_last
);
  /* verilator lint_off GENUNNAMED */
  if (LANE_COUNT < 2 || LANE_COUNT != 2 ** $clog2(LANE_COUNT))
    $error("LANE_COUNT must be a power of two, at least 2");
  /* verilator lint_on GENUNNAMED */

  logic [$clog2(LANE_COUNT)-1:0] lane_q;

  assign in_ready = !out_valid;

  always_ff @(posedge clk) begin
    if (rst || (out_valid && out_ready)) begin
      {lane_q, out_valid, out_data} <= '0;
    end else if (in_valid && in_ready) begin
      for (int lane = 0; lane < LANE_COUNT; lane++) begin
        if (32'(lane_q) == lane) out_data[8*lane+:8] <= in_data;
      end
      lane_q    <= lane_q + 1'b1;
      out_valid <= in_last || &lane_q;
      out_last  <= in_last;
    end
  end
endmodule

`default_nettype wire
