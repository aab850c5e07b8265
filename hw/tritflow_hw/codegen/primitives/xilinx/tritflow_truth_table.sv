// OUTPUT_WIDTH Boolean functions of `address`. TABLE has a column of 2**INPUT_WIDTH bits for each,
// so data[i] is bit `address` of column i. INPUT_WIDTH is at most 10.
//
// On AMD devices, two functions of up to five inputs share one LUT6_2, which synthesis does not
// infer. A wider function takes a LUT6 for every 64 addresses, and one more above eight inputs.
// Define TRITFLOW_PORTABLE to synthesise the plain look-up for another device family.
`default_nettype none

module tritflow_truth_table #(
    parameter int INPUT_WIDTH  = 3,
    parameter int OUTPUT_WIDTH = 2,
    parameter [(OUTPUT_WIDTH<<INPUT_WIDTH)-1:0] TABLE = 16'he896
) (
    input  wire [ INPUT_WIDTH-1:0] address,
    output wire [OUTPUT_WIDTH-1:0] data
);
  /* verilator lint_off GENUNNAMED */
  if (INPUT_WIDTH < 1 || INPUT_WIDTH > 10) $error("INPUT_WIDTH must be from 1 to 10");
  if (OUTPUT_WIDTH < 1) $error("OUTPUT_WIDTH must be at least 1");
  /* verilator lint_on GENUNNAMED */

  localparam int DEPTH = 2 ** INPUT_WIDTH;
`ifndef SYNTHESIS
  localparam bit IS_PORTABLE = 1'b1;
`elsif TRITFLOW_PORTABLE
  localparam bit IS_PORTABLE = 1'b1;
`else
  localparam bit IS_PORTABLE = 1'b0;

  wire [9:0] x = 10'(address);
  for (genvar i = 0; i < OUTPUT_WIDTH; i = i + (INPUT_WIDTH < 6 ? 2 : 1)) begin : g_primitive
    if (INPUT_WIDTH < 6 && i + 1 < OUTPUT_WIDTH) begin : g_pair
      LUT6_2 #(.INIT({32'(TABLE[(i+1)*DEPTH+:DEPTH]), 32'(TABLE[i*DEPTH+:DEPTH])})) lut (
          .I0(x[0]), .I1(x[1]), .I2(x[2]), .I3(x[3]), .I4(x[4]), .I5(1'b1),
          .O5(data[i]), .O6(data[i+1]));
    end else begin : g_single
      localparam int LUT_DEPTH = DEPTH < 64 ? DEPTH : 64;
      wire [DEPTH/LUT_DEPTH-1:0] part;
      for (genvar j = 0; j < DEPTH / LUT_DEPTH; j++) begin : g_lut
        LUT6 #(.INIT(64'(TABLE[i*DEPTH+64*j+:LUT_DEPTH]))) lut (
            .I0(x[0]), .I1(x[1]), .I2(x[2]), .I3(x[3]), .I4(x[4]), .I5(x[5]), .O(part[j]));
      end
      if (INPUT_WIDTH < 7) begin : g_one_lut
        assign data[i] = part;
      end else if (INPUT_WIDTH == 7) begin : g_two_luts
        MUXF7 mux (.I0(part[0]), .I1(part[1]), .S(x[6]), .O(data[i]));
      end else begin : g_slices
        wire [DEPTH/256-1:0] lower, upper, slice;
        for (genvar j = 0; j < DEPTH / 256; j++) begin : g_slice
          MUXF7 lower_mux (.I0(part[4*j]), .I1(part[4*j+1]), .S(x[6]), .O(lower[j]));
          MUXF7 upper_mux (.I0(part[4*j+2]), .I1(part[4*j+3]), .S(x[6]), .O(upper[j]));
          MUXF8 mux (.I0(lower[j]), .I1(upper[j]), .S(x[7]), .O(slice[j]));
        end
        assign data[i] = slice[x[9:8]];
      end
    end
  end
`endif

  if (IS_PORTABLE) begin : g_portable
    wire [OUTPUT_WIDTH-1:0] row;
    for (genvar i = 0; i < OUTPUT_WIDTH; i++) begin : g_column
      localparam [DEPTH-1:0] COLUMN = TABLE[i*DEPTH+:DEPTH];
      assign row[i] = COLUMN[address];
    end
`ifdef SYNTHESIS
    assign data = row;
`elsif VERILATOR
    assign data = row;
`else
    // As in a LUT, an output is known if it does not depend on the address's unknown bits. A zero
    // weight thus masks an operand that was never written, where COLUMN[address] gives X.
    function automatic [OUTPUT_WIDTH-1:0] merge_rows(input [INPUT_WIDTH-1:0] partial_address);
      reg [OUTPUT_WIDTH*DEPTH-1:0] rows;
      rows = TABLE;
      for (int i = 0; i < INPUT_WIDTH; i++) rows = partial_address[i] ? rows >> 2 ** i : rows;
      for (int i = 0; i < OUTPUT_WIDTH; i++) merge_rows[i] = rows[i*DEPTH];
    endfunction

    // The function is slow, so its argument is constant while the address is known.
    wire is_known = ^address !== 1'bx;
    assign data = is_known ? row : merge_rows(is_known ? '0 : address);
`endif
  end
endmodule

`default_nettype wire
