// sum = (a << A_SHIFT) + (b' << B_SHIFT) + (c' << C_SHIFT) modulo 2**SUM_WIDTH, unsigned, where b'
// and c' are b and c, each complemented over its own width if INVERT_B or `invert_c` is set.
//
// On AMD devices it costs one LUT6_2 per bit. Output O5 is the majority of the column's operands,
// which moves to the next column; O6 adds their parity to the previous majority, on the carry
// chain. O5 occupies the slice's spare output, so `sum` must drive only a register.
// Define TRITFLOW_PORTABLE to synthesise the plain sum for another device family.
`default_nettype none

module tritflow_ternary_adder #(
    parameter int A_WIDTH   = 8,
    parameter int B_WIDTH   = 8,
    parameter int C_WIDTH   = 8,
    parameter int SUM_WIDTH = 10,
    parameter int A_SHIFT   = 0,
    parameter int B_SHIFT   = 0,
    parameter int C_SHIFT   = 0,
    parameter bit INVERT_B  = 1'b0
) (
    input  wire [  A_WIDTH-1:0] a,
    input  wire [  B_WIDTH-1:0] b,
    input  wire [  C_WIDTH-1:0] c,
    input  wire                 invert_c,
    output wire [SUM_WIDTH-1:0] sum
);
  /* verilator lint_off GENUNNAMED */
  if (A_WIDTH < 1) $error("A_WIDTH must be at least 1");
  if (B_WIDTH < 1) $error("B_WIDTH must be at least 1");
  if (C_WIDTH < 1) $error("C_WIDTH must be at least 1");
  if (SUM_WIDTH < 1) $error("SUM_WIDTH must be at least 1");
  if (A_SHIFT < 0) $error("A_SHIFT must be at least 0");
  if (B_SHIFT < 0) $error("B_SHIFT must be at least 0");
  if (C_SHIFT < 0) $error("C_SHIFT must be at least 0");
  /* verilator lint_on GENUNNAMED */

  wire [SUM_WIDTH-1:0] x = SUM_WIDTH'(a) << A_SHIFT;
  wire [SUM_WIDTH-1:0] y = SUM_WIDTH'({b ^ {B_WIDTH{INVERT_B}}}) << B_SHIFT;
  wire [SUM_WIDTH-1:0] z = SUM_WIDTH'({c ^ {C_WIDTH{invert_c}}}) << C_SHIFT;

`ifndef SYNTHESIS
  assign sum = x + y + z;
`elsif TRITFLOW_PORTABLE
  assign sum = x + y + z;
`else
  // Bit i of each mask describes column i.
  localparam [SUM_WIDTH-1:0] ONES = {SUM_WIDTH{1'b1}};
  localparam [SUM_WIDTH-1:0] HAS_A = ~(ONES << A_WIDTH) << A_SHIFT;
  localparam [SUM_WIDTH-1:0] HAS_B = ~(ONES << B_WIDTH) << B_SHIFT;
  localparam [SUM_WIDTH-1:0] HAS_C = ~(ONES << C_WIDTH) << C_SHIFT;
  localparam [SUM_WIDTH-1:0] HAS_TWO = HAS_A & HAS_B | HAS_A & HAS_C | HAS_B & HAS_C;
  localparam [SUM_WIDTH-1:0] HAS_THREE = HAS_A & HAS_B & HAS_C;
  // From the first column with three operands on, every majority moves to the next column.
  localparam [SUM_WIDTH-1:0] SAVES_CARRY = HAS_TWO & (HAS_THREE | -HAS_THREE);
  localparam [SUM_WIDTH-1:0] HAS_SAVED = SAVES_CARRY << 1;
  localparam [SUM_WIDTH-1:0] NEEDS_LUT = HAS_TWO | HAS_SAVED & (HAS_A | HAS_B | HAS_C);

  // The bits below the median shift have one operand, and bypass the carry chain.
  localparam int LOWER_SHIFT = A_SHIFT < B_SHIFT ? A_SHIFT : B_SHIFT;
  localparam int UPPER_SHIFT = A_SHIFT + B_SHIFT - LOWER_SHIFT;
  localparam int LSB =
      C_SHIFT < LOWER_SHIFT ? LOWER_SHIFT : C_SHIFT < UPPER_SHIFT ? C_SHIFT : UPPER_SHIFT;
  // A top column with no operand is the chain's carry output.
  localparam [SUM_WIDTH-1:0] HAS_ANY = HAS_A | HAS_B | HAS_C | HAS_SAVED;
  localparam int CELL_COUNT = (SUM_WIDTH - LSB + (HAS_ANY[SUM_WIDTH-1] ? 3 : 2)) / 4;
  localparam int CHAIN_END = LSB + 4 * CELL_COUNT;

  // Truth tables in I0 to I4: the bits of a, b and c, the saved carry, and `invert_c`.
  localparam [31:0] X = 32'haaaaaaaa;
  localparam [31:0] Y = 32'hcccccccc ^ {32{INVERT_B}};
  localparam [31:0] Z = 32'hf0f0f0f0 ^ 32'hffff0000;
  localparam [63:0] INIT = {X ^ Y ^ Z ^ 32'hff00ff00, X & Y | X & Z | Y & Z};

  wire [SUM_WIDTH-1:0] raw_b = SUM_WIDTH'(b) << B_SHIFT | ~HAS_B & {SUM_WIDTH{INVERT_B}};
  wire [SUM_WIDTH-1:0] raw_c = SUM_WIDTH'(c) << C_SHIFT;
  wire [SUM_WIDTH-1:0] majority;
  wire [SUM_WIDTH-1:0] saved = (majority & SAVES_CARRY) << 1;
  wire [SUM_WIDTH-1:0] propagate;
  for (genvar i = 0; i < SUM_WIDTH; i++) begin : g_column
    if (NEEDS_LUT[i]) begin : g_lut
      LUT6_2 #(.INIT(INIT)) lut (
          .I0(x[i]), .I1(raw_b[i]), .I2(raw_c[i]), .I3(saved[i]), .I4(invert_c & HAS_C[i]),
          .I5(1'b1), .O5(majority[i]), .O6(propagate[i]));
    end else begin : g_wire
      assign majority[i]  = 1'b0;
      assign propagate[i] = x[i] | y[i] | z[i] | saved[i];
    end
  end

  // A saved carry alone in its column never generates a carry.
  wire [CHAIN_END-1:0] generates =
      CHAIN_END'(saved & NEEDS_LUT | majority & (HAS_TWO & ~SAVES_CARRY));
  wire [CHAIN_END-1:0] propagates = CHAIN_END'(propagate);
  wire [CHAIN_END-1:0] result;
  wire [4*CELL_COUNT:0] carry;
  assign carry[0] = 1'b0;
  for (genvar i = 0; i < CELL_COUNT; i++) begin : g_chain
    CARRY4 chain (
        .CI(carry[4*i]), .CYINIT(1'b0), .DI(generates[LSB+4*i+:4]), .S(propagates[LSB+4*i+:4]),
        .O(result[LSB+4*i+:4]), .CO(carry[4*i+1+:4]));
  end
  if (LSB > 0) begin : g_bypass
    assign result[LSB-1:0] = propagate[LSB-1:0];
  end
  assign sum = SUM_WIDTH'({carry[4*CELL_COUNT], result});
`endif
endmodule

`default_nettype wire
