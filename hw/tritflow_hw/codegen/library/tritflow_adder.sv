// sum = (a << A_SHIFT) + ((invert ? ~b : b) << B_SHIFT), unsigned, with b complemented over its
// own B_WIDTH bits. At most one shift is non-zero, and it is less than SUM_WIDTH.
//
// Adding the one's complement subtracts b and adds the constant 2**B_WIDTH - 1, which the compiler
// cancels in a later offset or threshold. No sum is sign-extended, so an adder costs one LUT per
// bit of b.
`default_nettype none

module tritflow_adder #(
    parameter int A_WIDTH   = 8,
    parameter int B_WIDTH   = 8,
    parameter int SUM_WIDTH = 9,
    parameter int A_SHIFT   = 0,
    parameter int B_SHIFT   = 0
) (
    input  wire [  A_WIDTH-1:0] a,
    input  wire [  B_WIDTH-1:0] b,
    input  wire                 invert,
    output wire [SUM_WIDTH-1:0] sum
);
  /* verilator lint_off GENUNNAMED */
  if (A_WIDTH < 1) $error("A_WIDTH must be at least 1");
  if (B_WIDTH < 1) $error("B_WIDTH must be at least 1");
  if (SUM_WIDTH < 1) $error("SUM_WIDTH must be at least 1");
  if (A_SHIFT < 0 || A_SHIFT > SUM_WIDTH - 1) $error("A_SHIFT must be from 0 to SUM_WIDTH - 1");
  if (B_SHIFT < 0 || B_SHIFT > SUM_WIDTH - 1) $error("B_SHIFT must be from 0 to SUM_WIDTH - 1");
  if (A_SHIFT != 0 && B_SHIFT != 0) $error("A_SHIFT must be 0 unless B_SHIFT is");
  /* verilator lint_on GENUNNAMED */

  localparam int LSB = A_SHIFT + B_SHIFT;  // The bits below it bypass the carry chain.

  // Written as a subtraction with an extra low bit, because synthesis then keeps a on the carry
  // chain's bypass input, folds the inversion into the same LUT, and does not merge chained adders.
  wire [B_WIDTH-1:0] operand = b ^ {B_WIDTH{invert}};
  wire               unused_lsb;
  if (LSB == 0) begin : g_aligned
    assign {sum, unused_lsb} = {SUM_WIDTH'(a), 1'b0} - {~(SUM_WIDTH'(operand)), 1'b1};
  end else begin : g_shifted
    wire [SUM_WIDTH-1:0] x = SUM_WIDTH'(a) << A_SHIFT;
    wire [SUM_WIDTH-1:0] y = SUM_WIDTH'(operand) << B_SHIFT;
    wire [SUM_WIDTH-1:LSB] upper;
    assign {upper, unused_lsb} = {x[SUM_WIDTH-1:LSB], 1'b0} - {~y[SUM_WIDTH-1:LSB], 1'b1};
    assign sum = {upper, x[LSB-1:0] | y[LSB-1:0]};
  end
endmodule

`default_nettype wire
