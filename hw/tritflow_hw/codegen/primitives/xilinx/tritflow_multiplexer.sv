// Word number `select` of COUNT words, the first in the least significant bits. COUNT is 2 to 16.
//
// On AMD devices, two bits of a 2:1 multiplexer share one LUT6_2. A wider one takes a LUT6 for
// every four words, and the slice's MUXF7 and MUXF8 join those. Yosys infers neither.
// Define TRITFLOW_PORTABLE to synthesise the plain selection for another device family.
`default_nettype none

module tritflow_multiplexer #(
    parameter int WIDTH = 8,
    parameter int COUNT = 2
) (
    input  wire [  COUNT*WIDTH-1:0] words,
    input  wire [$clog2(COUNT)-1:0] select,
    output wire [        WIDTH-1:0] selected
);
  /* verilator lint_off GENUNNAMED */
  if (WIDTH < 1) $error("WIDTH must be at least 1");
  if (COUNT < 2 || COUNT > 16) $error("COUNT must be from 2 to 16");
  /* verilator lint_on GENUNNAMED */

`ifndef SYNTHESIS
  assign selected = words[select*WIDTH+:WIDTH];
`elsif TRITFLOW_PORTABLE
  assign selected = words[select*WIDTH+:WIDTH];
`else
  localparam int LUT_COUNT = 2 ** $clog2(COUNT) / 4;

  if (COUNT == 2) begin : g_pairs
    for (genvar i = 0; i + 1 < WIDTH; i = i + 2) begin : g_pair
      LUT6_2 #(.INIT(64'hff00f0f0_ccccaaaa)) lut (
          .I0(words[i]), .I1(words[WIDTH+i]), .I2(words[i+1]), .I3(words[WIDTH+i+1]),
          .I4(select), .I5(1'b1), .O5(selected[i]), .O6(selected[i+1]));
    end
    if (WIDTH % 2 == 1) begin : g_odd
      assign selected[WIDTH-1] = select ? words[2*WIDTH-1] : words[WIDTH-1];
    end
  end else begin : g_trees
    wire [4*LUT_COUNT*WIDTH-1:0] padded = (4 * LUT_COUNT * WIDTH)'(words);
    for (genvar i = 0; i < WIDTH; i++) begin : g_bit
      wire [3:0] quarter;
      wire [1:0] half;
      for (genvar j = 0; j < LUT_COUNT; j++) begin : g_lut
        LUT6 #(.INIT(64'hff00f0f0_ccccaaaa)) lut (
            .I0(padded[4*j*WIDTH+i]), .I1(padded[(4*j+1)*WIDTH+i]), .I2(padded[(4*j+2)*WIDTH+i]),
            .I3(padded[(4*j+3)*WIDTH+i]), .I4(select[0]), .I5(select[1]), .O(quarter[j]));
      end
      for (genvar j = 0; j < LUT_COUNT / 2; j++) begin : g_half
        MUXF7 mux (.I0(quarter[2*j]), .I1(quarter[2*j+1]), .S(select[2]), .O(half[j]));
      end
      if (LUT_COUNT == 4) begin : g_whole
        MUXF8 mux (.I0(half[0]), .I1(half[1]), .S(select[3]), .O(selected[i]));
      end else begin : g_part
        assign selected[i] = LUT_COUNT == 2 ? half[0] : quarter[0];
      end
    end
  end
`endif
endmodule

`default_nettype wire
