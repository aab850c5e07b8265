// Applies a Hann window to serial DFT sums, and gives the logarithm of each result's magnitude.
//
// The window is 2 X[k] - X[k - 1] - X[k + 1], so results lag the input by one bin, and exist only
// while `in_settled`. The magnitude is the ones' complement: its leading one lies below the last
// change between two consecutive bits. A magnitude under 64 has the level 0.
`default_nettype none

module tritflow_log_magnitude #(
    parameter int SUM_WIDTH     = 40,
    parameter int UNITS_PER_BIT = 512
) (
    input  wire         clk,
    input  wire         rst,
    input  wire         in_valid,
    input  wire         in_first,
    input  wire         in_last,
    input  wire         in_settled,
    input  wire         in_bit,
    output logic        out_valid,
    output logic [15:0] out_level
);
  /* verilator lint_off GENUNNAMED */
  if (SUM_WIDTH < 2) $error("SUM_WIDTH must be at least 2");
  if (UNITS_PER_BIT < 1) $error("UNITS_PER_BIT must be at least 1");
  /* verilator lint_on GENUNNAMED */

  localparam int MIN_NONZERO_LEVEL = 8192;

  // The real and imaginary sums of the two bins before.
  logic [2*SUM_WIDTH-1:0] centre_bin_q, lower_bin_q;
  logic doubled_q, carry_q, borrow_q, bit_q, first_q;
  logic [2:0] done_q;
  wire centre_bit = centre_bin_q[2*SUM_WIDTH-1];
  wire lower_bit = lower_bin_q[2*SUM_WIDTH-1];
  wire [1:0] neighbours = 2'(in_bit) + 2'(lower_bit) + 2'(carry_q && !in_first);
  wire [1:0] windowed =
      2'(doubled_q && !in_first) - 2'(neighbours[0]) - 2'(borrow_q && !in_first);

  always_ff @(posedge clk) begin
    if (in_valid) begin
      centre_bin_q <= {centre_bin_q[2*SUM_WIDTH-2:0], in_bit};
      lower_bin_q  <= {lower_bin_q[2*SUM_WIDTH-2:0], centre_bit};
    end
    doubled_q         <= centre_bit;
    carry_q           <= neighbours[1];
    {borrow_q, bit_q} <= windowed;
    first_q           <= in_first;
    done_q            <= rst ? '0 : {done_q[1:0], in_valid && in_last && in_settled};
  end

  // `bit_level_q` is the level of the bit before `bit_q`, from the second bit of a sum on.
  logic [6:0] history_q;
  logic [5:0] mantissa_q;
  logic [15:0] bit_level_q, exponent_level_q;
  logic [1:0] is_nonzero_q;
  wire [9:0] mantissa_level;
  wire is_change = !first_q && bit_q != history_q[6] && bit_level_q[15:13] != '0;

  tritflow_mantissa_rom mantissa (.clk, .read(1'b1), .address(mantissa_q), .data(mantissa_level));

  always_ff @(posedge clk) begin
    history_q <= {bit_q, history_q[6:1]};
    if (first_q) bit_level_q <= 16'(MIN_NONZERO_LEVEL - 6 * UNITS_PER_BIT);
    else bit_level_q <= bit_level_q + 16'(UNITS_PER_BIT);
    if (is_change) {exponent_level_q, mantissa_q} <= {bit_level_q, history_q[5:0] ^ {6{bit_q}}};
    is_nonzero_q <= {is_nonzero_q[0], is_change || (is_nonzero_q[0] && !first_q)};
    if (done_q[2] && !is_nonzero_q[1]) out_level <= '0;
    else if (done_q[2]) out_level <= exponent_level_q + 16'(mantissa_level);
    out_valid <= !rst && done_q[2];
  end
endmodule

`default_nettype wire
