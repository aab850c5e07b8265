// The dot product of each chirp with the complex coefficients in tritflow_gate_rom, shifted right
// by SHIFT and saturated. It takes a sample every cycle. Chirps are counted from the reset.
`default_nettype none

module tritflow_range_gate #(
    parameter int CHIRP_LENGTH = 64,
    parameter bit IQ           = 1'b1,
    parameter int SUM_WIDTH    = 40,
    parameter int SHIFT        = 14,
    parameter int OUT_WIDTH    = 20
) (
    input  wire                 clk,
    input  wire                 rst,
    input  wire                 in_valid,
    output wire                 in_ready,
    input  wire [         15:0] in_i,
    input  wire [         15:0] in_q,
    output logic                out_valid,
    input  wire                 out_ready,
    output wire [OUT_WIDTH-1:0] out_i,
    output wire [OUT_WIDTH-1:0] out_q
);
  /* verilator lint_off GENUNNAMED */
  if (CHIRP_LENGTH < 1) $error("CHIRP_LENGTH must be at least 1");
  if (SHIFT < 0) $error("SHIFT must be at least 0");
  if (OUT_WIDTH < 2) $error("OUT_WIDTH must be at least 2");
  if (SUM_WIDTH < SHIFT + OUT_WIDTH) $error("SUM_WIDTH must be at least SHIFT + OUT_WIDTH");
  /* verilator lint_on GENUNNAMED */

  localparam int INDEX_WIDTH = CHIRP_LENGTH > 1 ? $clog2(CHIRP_LENGTH) : 1;

  logic [INDEX_WIDTH-1:0] index_q;
  logic [1:0] valid_q, last_q;
  logic restart_q;
  logic signed [15:0] i_q, q_q;
  logic signed [31:0] i_real_q, i_imaginary_q, q_real_q, q_imaginary_q;
  logic signed [SUM_WIDTH-1:0] real_sum_q, imaginary_sum_q;
  wire signed [15:0] real_part, imaginary_part;
  wire is_last = index_q == INDEX_WIDTH'(CHIRP_LENGTH - 1);

  assign in_ready = !out_valid || out_ready;
  tritflow_gate_rom coefficients (
      .clk, .read(in_ready), .address(index_q), .data({imaginary_part, real_part}));

  always_ff @(posedge clk) begin
    if (in_ready) begin
      if (in_valid) index_q <= is_last ? '0 : index_q + 1'b1;
      valid_q       <= {valid_q[0], in_valid};
      last_q        <= {last_q[0], is_last};
      i_q           <= in_i;
      q_q           <= in_q;
      i_real_q      <= i_q * real_part;
      i_imaginary_q <= i_q * imaginary_part;
      q_real_q      <= IQ ? q_q * real_part : 32'sd0;
      q_imaginary_q <= IQ ? q_q * imaginary_part : 32'sd0;
      out_valid     <= valid_q[1] && last_q[1];
      if (valid_q[1]) begin
        restart_q <= last_q[1];
        real_sum_q <= (restart_q ? SUM_WIDTH'(0) : real_sum_q)
            + SUM_WIDTH'(i_real_q) - SUM_WIDTH'(q_imaginary_q);
        imaginary_sum_q <= (restart_q ? SUM_WIDTH'(0) : imaginary_sum_q)
            + SUM_WIDTH'(i_imaginary_q) + SUM_WIDTH'(q_real_q);
      end
    end
    if (rst) begin
      {index_q, valid_q, out_valid} <= '0;
      restart_q <= 1'b1;
    end
  end

  function automatic logic [OUT_WIDTH-1:0] saturate(input logic [SUM_WIDTH-SHIFT-1:0] value);
    if (&value[SUM_WIDTH-SHIFT-1:OUT_WIDTH-1] || ~|value[SUM_WIDTH-SHIFT-1:OUT_WIDTH-1])
      saturate = value[OUT_WIDTH-1:0];
    else saturate = {value[SUM_WIDTH-SHIFT-1], {(OUT_WIDTH - 1) {!value[SUM_WIDTH-SHIFT-1]}}};
  endfunction

  assign out_i = saturate(real_sum_q[SUM_WIDTH-1:SHIFT]);
  assign out_q = saturate(imaginary_sum_q[SUM_WIDTH-1:SHIFT]);
endmodule

`default_nettype wire
