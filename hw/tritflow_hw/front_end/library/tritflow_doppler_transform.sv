// The DFT of a window of samples every HOP samples, one bin at a time, with two multipliers.
//
// For BIN_COUNT bins k from -ZERO_BIN_INDEX up, it sums (x[n] - x[0]) exp(-2 pi j k n / N), except
// that bin 0 is zero. Each sum leaves serially, lowest bit first, the real part and then the
// imaginary. `out_settled` is high from the third bin on. No bin starts while `stall` is high.
//
// The ring of samples has one port, which is used in slots of two cycles: I, then Q. A write takes
// a slot from the reads. `full` is high while the ring has no space.
`default_nettype none

module tritflow_doppler_transform #(
    parameter bit                     IQ              = 1'b1,
    parameter int                     WIDTH           = 16,
    parameter int                     WINDOW_LENGTH   = 128,
    parameter int                     HOP             = 64,
    parameter int                     POINTER_WIDTH   = 8,
    parameter int                     BIN_COUNT       = 66,
    parameter int                     ZERO_BIN_INDEX  = 33,
    parameter int                     PHASE_WIDTH     = 21,
    parameter logic [PHASE_WIDTH-1:0] PHASE_INCREMENT = 16384,
    parameter int                     SUM_WIDTH       = 40
) (
    input  wire             clk,
    input  wire             rst,
    input  wire             in_valid,
    output wire             in_ready,
    input  wire [WIDTH-1:0] in_i,
    input  wire [WIDTH-1:0] in_q,
    output wire             full,
    input  wire             stall,
    output logic            out_valid,
    output logic            out_first,
    output logic            out_last,
    output logic            out_settled,
    output logic            out_bit
);
  /* verilator lint_off GENUNNAMED */
  if (WIDTH < 1) $error("WIDTH must be at least 1");
  if (WINDOW_LENGTH < 2) $error("WINDOW_LENGTH must be at least 2");
  if (HOP < 1 || HOP > WINDOW_LENGTH) $error("HOP must be from 1 to WINDOW_LENGTH");
  if (POINTER_WIDTH < $clog2(WINDOW_LENGTH))
    $error("POINTER_WIDTH must be at least $clog2(WINDOW_LENGTH)");
  if (BIN_COUNT < 3) $error("BIN_COUNT must be at least 3");
  if (ZERO_BIN_INDEX < 0 || ZERO_BIN_INDEX > BIN_COUNT - 1)
    $error("ZERO_BIN_INDEX must be from 0 to BIN_COUNT - 1");
  if (PHASE_WIDTH < 12) $error("PHASE_WIDTH must be at least 12");
  if (SUM_WIDTH < 2) $error("SUM_WIDTH must be at least 2");
  /* verilator lint_on GENUNNAMED */

  localparam int BIN_WIDTH = $clog2(BIN_COUNT);
  localparam int BIT_INDEX_WIDTH = $clog2(SUM_WIDTH);
  localparam logic [PHASE_WIDTH-1:0] FIRST_STEP = ~(PHASE_WIDTH'(ZERO_BIN_INDEX) * PHASE_INCREMENT);

  // Slots, and the ring.
  logic odd_q, held_q, write_q, read_q, reading_q, busy_q, first_q, retire_q;
  logic [WIDTH-1:0] held_i_q, held_q_q;
  logic [POINTER_WIDTH-1:0] base_q, offset_q;
  logic [POINTER_WIDTH:0] fill_q;
  wire [POINTER_WIDTH-1:0] pointer = base_q + (write_q ? fill_q[POINTER_WIDTH-1:0] : offset_q);
  wire [POINTER_WIDTH:0] address = {odd_q, pointer};
  wire [WIDTH-1:0] word;
  wire sample_written = odd_q && write_q;
  wire sample_read = odd_q && read_q;
  wire window_read = sample_read && offset_q == POINTER_WIDTH'(WINDOW_LENGTH - 1);
  wire write_d = held_q && !full && !write_q;
  wire retire = retire_q && !odd_q;
  wire start = !busy_q && !retire_q && !stall && fill_q >= (POINTER_WIDTH + 1)'(WINDOW_LENGTH);

  assign in_ready = !held_q;
  assign full = fill_q[POINTER_WIDTH];

  tritflow_sample_ram ring (
      .clk, .write(write_q), .address(address[POINTER_WIDTH-1+32'(IQ):0]),
      .write_data(IQ && odd_q ? held_q_q : held_i_q), .read_data(word));

  // The bin, and its phase. A negative bin's phase is the ones' complement of the positive bin's,
  // so that the two read the same table entries. `step_q` is one less than the phase step.
  logic [BIN_WIDTH-1:0] bin_q;
  logic [PHASE_WIDTH-1:0] step_q, phase_q;
  logic is_negative_q, is_zero_bin_q, bin_done_q;
  wire is_last_bin = bin_q == BIN_WIDTH'(BIN_COUNT - 1);

  always_ff @(posedge clk) begin
    odd_q <= !rst && !odd_q;
    if (!held_q) {held_q_q, held_i_q} <= {in_q, in_i};
    held_q <= !rst && (held_q ? !sample_written : in_valid);
    if (rst) {write_q, read_q} <= '0;
    else if (odd_q) {write_q, read_q} <= {write_d, !write_d && reading_q && !window_read};
    reading_q <= !rst && (start || (reading_q && !window_read));
    busy_q    <= !rst && (start || (busy_q && !bin_done_q));
    retire_q  <= !rst && ((bin_done_q && is_last_bin) || (retire_q && odd_q));
    first_q   <= !busy_q || (first_q && !sample_read);

    if (rst) base_q <= '0;
    else if (retire) base_q <= base_q + POINTER_WIDTH'(HOP);
    if (rst) fill_q <= '0;
    else if (retire || sample_written) fill_q <= fill_q + (POINTER_WIDTH + 1)'(odd_q ? 1 : -HOP);
    if (!busy_q) begin
      {offset_q, phase_q} <= '0;
    end else if (sample_read) begin
      offset_q <= offset_q + 1'b1;
      phase_q  <= phase_q + step_q + PHASE_WIDTH'(!(first_q && is_negative_q));
    end

    is_zero_bin_q <= !rst && bin_q == BIN_WIDTH'(ZERO_BIN_INDEX);
    if (rst || retire_q) begin
      bin_q         <= '0;
      step_q        <= FIRST_STEP;
      is_negative_q <= 1'b1;
    end else begin
      if (bin_done_q) {bin_q, step_q} <= {bin_q + 1'b1, step_q + PHASE_INCREMENT};
      if (is_zero_bin_q) is_negative_q <= 1'b0;
    end
  end

  // The quarter-wave table gives the cosine in a slot's first cycle and the sine in its second.
  // Entries stand for odd numbers, so inverting their bits negates them.
  wire [1:0] quadrant = phase_q[PHASE_WIDTH-1-:2] + {1'b0, !odd_q};
  wire [11:0] magnitude;
  logic [11:0] magnitude_q, previous_magnitude_q;
  logic [2:0] sign_q;
  logic [12:0] real_factor_q, imaginary_factor_q;

  tritflow_sine_rom sine (
      .clk, .read(1'b1), .address(phase_q[PHASE_WIDTH-3-:10] ^ {10{quadrant[0]}}),
      .data(magnitude));

  // Real: I cos + Q sin. Imaginary: -I sin + Q cos. Two cycles after a read, `odd_q` is as then.
  logic [WIDTH-1:0] first_i_q, first_q_q;
  logic signed [WIDTH:0] difference_q, operand_q;
  logic signed [WIDTH+14:0] real_product_q, imaginary_product_q;
  logic signed [SUM_WIDTH-1:0] real_sum_q, imaginary_sum_q;
  logic [3:0] accumulate_q, drained_q;
  logic capture_q, clear_q;
  wire [WIDTH-1:0] first_word = IQ && !odd_q ? first_q_q : first_i_q;

  always_ff @(posedge clk) begin
    sign_q <= {sign_q[1:0], quadrant[1]};
    {previous_magnitude_q, magnitude_q} <= {magnitude_q, magnitude};
    real_factor_q <= {1'b0, magnitude_q} ^ {13{sign_q[1]}};
    imaginary_factor_q <= odd_q ? {1'b0, previous_magnitude_q} ^ {13{sign_q[2]}}
        : {1'b0, magnitude} ^ {13{!sign_q[0]}};

    capture_q <= read_q && first_q;
    if (capture_q && odd_q) first_i_q <= word;
    if (capture_q && !odd_q) first_q_q <= word;
    difference_q        <= {word[WIDTH-1], word} - {first_word[WIDTH-1], first_word};
    operand_q           <= difference_q;
    real_product_q      <= operand_q * $signed({real_factor_q, 1'b1});
    imaginary_product_q <= operand_q * $signed({imaginary_factor_q, 1'b1});

    accumulate_q <= {accumulate_q[2:0], read_q && !first_q && !is_zero_bin_q && (IQ || !odd_q)};
    drained_q    <= rst ? '0 : {drained_q[2:0], window_read};
    clear_q      <= first_q;
    if (clear_q) real_sum_q <= '0;
    else if (accumulate_q[3]) real_sum_q <= real_sum_q + SUM_WIDTH'(real_product_q);
    if (clear_q) imaginary_sum_q <= '0;
    else if (accumulate_q[3]) imaginary_sum_q <= imaginary_sum_q + SUM_WIDTH'(imaginary_product_q);
  end

  // The serial output.
  logic sending_q, imaginary_q;
  logic [BIT_INDEX_WIDTH-1:0] bit_index_q;
  wire is_last_bit = bit_index_q == BIT_INDEX_WIDTH'(SUM_WIDTH - 1);

  always_ff @(posedge clk) begin
    bit_index_q <= !sending_q || is_last_bit ? '0 : bit_index_q + 1'b1;
    imaginary_q <= sending_q && (imaginary_q ^ is_last_bit);
    sending_q   <= !rst && (drained_q[3] || (sending_q && !(imaginary_q && is_last_bit)));
    bin_done_q  <= !rst && sending_q && imaginary_q && is_last_bit;
    out_valid   <= !rst && sending_q;
    out_first   <= !out_valid || out_last;
    out_last    <= is_last_bit;
    out_settled <= bin_q >= BIN_WIDTH'(2);
    out_bit     <= imaginary_q ? imaginary_sum_q[bit_index_q] : real_sum_q[bit_index_q];
  end

  wire unused = &address;
endmodule

`default_nettype wire
