// sum = a' + b' + c' modulo 2**SUM_WIDTH, unsigned. a' is a if bit `code` of A_POSITIVE is set, its
// complement if that bit of A_NEGATIVE is set, and otherwise zero. b' and c' are defined likewise.
// If c is used, it is as wide as a and b, no code selects all three, and `code` is less than 4.
//
// On AMD devices it costs one LUT6_2 per bit: output O5 is one addend, and O6 is the parity of both.
// They go to the carry chain. Define TRITFLOW_PORTABLE to synthesise the sum for another family.
`default_nettype none

module tritflow_product_adder #(
    parameter int   A_WIDTH    = 8,
    parameter int   B_WIDTH    = 8,
    parameter int   SUM_WIDTH  = 9,
    parameter [7:0] A_POSITIVE = 8'b00000011,
    parameter [7:0] A_NEGATIVE = 8'b00001100,
    parameter [7:0] B_POSITIVE = 8'b00000101,
    parameter [7:0] B_NEGATIVE = 8'b00001010,
    parameter [7:0] C_POSITIVE = 8'b00000000,
    parameter [7:0] C_NEGATIVE = 8'b00000000
) (
    input  wire [  A_WIDTH-1:0] a,
    input  wire [  B_WIDTH-1:0] b,
    input  wire [  B_WIDTH-1:0] c,
    input  wire [          2:0] code,
    output wire [SUM_WIDTH-1:0] sum
);
  /* verilator lint_off GENUNNAMED */
  if (A_WIDTH < 1) $error("A_WIDTH must be at least 1");
  if (B_WIDTH < 1) $error("B_WIDTH must be at least 1");
  if (SUM_WIDTH < 1) $error("SUM_WIDTH must be at least 1");
  if ((A_POSITIVE & A_NEGATIVE) != 0) $error("A_POSITIVE must share no bit with A_NEGATIVE");
  if ((B_POSITIVE & B_NEGATIVE) != 0) $error("B_POSITIVE must share no bit with B_NEGATIVE");
  if ((C_POSITIVE & C_NEGATIVE) != 0) $error("C_POSITIVE must share no bit with C_NEGATIVE");
  if ((C_POSITIVE | C_NEGATIVE) != 0 && A_WIDTH != B_WIDTH)
    $error("A_WIDTH must equal B_WIDTH if c is used");
  if (((A_POSITIVE | A_NEGATIVE) & (B_POSITIVE | B_NEGATIVE) & (C_POSITIVE | C_NEGATIVE)) != 0)
    $error("C_POSITIVE and C_NEGATIVE must be 0 for each code that selects both a and b");
  /* verilator lint_on GENUNNAMED */

  localparam [7:0] USES_A = A_POSITIVE | A_NEGATIVE;

  // c' takes the position of a' where that is zero, and otherwise that of b'.
  wire [B_WIDTH-1:0] z = c & {B_WIDTH{C_POSITIVE[code]}} | ~c & {B_WIDTH{C_NEGATIVE[code]}};
  wire [A_WIDTH-1:0] x = A_POSITIVE[code] ? a : A_NEGATIVE[code] ? ~a : A_WIDTH'(z);
  wire [B_WIDTH-1:0] y = B_POSITIVE[code] ? b : B_NEGATIVE[code] ? ~b : USES_A[code] ? z : '0;

`ifndef SYNTHESIS
  assign sum = SUM_WIDTH'(x) + SUM_WIDTH'(y);
`elsif TRITFLOW_PORTABLE
  assign sum = SUM_WIDTH'(x) + SUM_WIDTH'(y);
`else
  localparam int COLUMN_COUNT = A_WIDTH > B_WIDTH ? A_WIDTH : B_WIDTH;
  localparam int CELL_COUNT = (COLUMN_COUNT + 3) / 4;
  localparam bit HAS_C = (C_POSITIVE | C_NEGATIVE) != 0;

  // A truth table in I0 to I4: the bits of a and b, and the code, whose top bit c may replace.
  function automatic [31:0] tabulate(input [3:0] operand, input [7:0] positive, negative);
    reg [7:0] if_set, if_clear;
    if_set   = HAS_C ? {2{positive[3:0]}} : positive;
    if_clear = HAS_C ? {2{negative[3:0]}} : negative;
    for (int i = 0; i < 8; i++)
      tabulate[4*i+:4] = operand & {4{if_set[i]}} | ~operand & {4{if_clear[i]}};
  endfunction
  localparam [31:0] Z = tabulate(4'b1111, C_POSITIVE, 8'd0) & 32'hffff0000
      | tabulate(4'b1111, C_NEGATIVE, 8'd0) & 32'h0000ffff;
  localparam [31:0] Z_IN_Y = Z & tabulate(4'b1111, USES_A, 8'd0);

  wire [4*CELL_COUNT-1:0] raw_a = (4 * CELL_COUNT)'(a), raw_b = (4 * CELL_COUNT)'(b);
  wire [4*CELL_COUNT-1:0] raw_c = HAS_C ? (4 * CELL_COUNT)'(c) : {4 * CELL_COUNT{code[2]}};
  wire [4*CELL_COUNT-1:0] generates, propagates, result;
  for (genvar i = 0; i < 4 * CELL_COUNT; i++) begin : g_column
    localparam [31:0] X = i < A_WIDTH ? tabulate(4'b1010, A_POSITIVE, A_NEGATIVE) | Z ^ Z_IN_Y : 0;
    localparam [31:0] Y = i < B_WIDTH ? tabulate(4'b1100, B_POSITIVE, B_NEGATIVE) | Z_IN_Y : 0;
    if (i < B_WIDTH || (i < A_WIDTH && A_POSITIVE != 8'hff)) begin : g_lut
      LUT6_2 #(.INIT({X ^ Y, X})) lut (
          .I0(raw_a[i]), .I1(raw_b[i]), .I2(code[0]), .I3(code[1]), .I4(raw_c[i]), .I5(1'b1),
          .O5(generates[i]), .O6(propagates[i]));
    end else begin : g_wire
      assign {generates[i], propagates[i]} = {1'b0, raw_a[i]};
    end
  end

  wire [4*CELL_COUNT:0] carry;
  assign carry[0] = 1'b0;
  for (genvar i = 0; i < CELL_COUNT; i++) begin : g_chain
    CARRY4 chain (
        .CI(carry[4*i]), .CYINIT(1'b0), .DI(generates[4*i+:4]), .S(propagates[4*i+:4]),
        .O(result[4*i+:4]), .CO(carry[4*i+1+:4]));
  end
  assign sum = SUM_WIDTH'({carry[4*CELL_COUNT], result});
`endif
endmodule

`default_nettype wire
