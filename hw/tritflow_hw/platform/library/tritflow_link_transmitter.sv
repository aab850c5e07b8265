// Sends messages to the host as 8N1 bytes: a header, a 32-bit word, and a running CRC-32.
//
// The header's bits 1:0 are the message's kind. IDENTITY answers `restart`: it restarts the
// checksum, and carries BUILD_ID and `nonce`. ERROR is sent once after `failed` rises, CREDIT for
// each freed slot, and WORD for each beat of m_axis, with TLAST in bit 2 and TUSER in bit 3.
//
// A message in progress always ends intact. `core_reset` is high only during IDENTITY, so the
// accelerator is never reset while one of its words is being sent.
`default_nettype none

module tritflow_link_transmitter #(
    parameter int          PHASE_WIDTH = 2,
    parameter int          PHASE_STEP  = 1,
    parameter logic [31:0] BUILD_ID    = '0
) (
    input  wire         clk,
    input  wire         rst,
    input  wire         restart,
    input  wire  [ 5:0] nonce,
    input  wire         failed,
    input  wire         credit_pending,
    output wire         credit_sent,
    input  wire  [31:0] m_axis_tdata,
    input  wire         m_axis_tvalid,
    output logic        m_axis_tready,
    input  wire         m_axis_tlast,
    input  wire         m_axis_tuser,
    output logic        core_reset,
    output logic        uart_tx
);
  /* verilator lint_off GENUNNAMED */
  if (PHASE_WIDTH < 2 || PHASE_WIDTH > 30) $error("PHASE_WIDTH must be from 2 to 30");
  if (PHASE_STEP < 1 || PHASE_STEP > 2 ** PHASE_WIDTH / 4)
    $error("PHASE_STEP must be from 1 to 2 ** PHASE_WIDTH / 4");
  /* verilator lint_on GENUNNAMED */

  localparam logic [1:0] CREDIT = 2'd0, WORD = 2'd1, IDENTITY = 2'd2, ERROR = 2'd3;

  logic tick_q, identity_pending_q, error_sent_q;
  logic [PHASE_WIDTH-1:0] phase_q;
  logic [1:0] kind_q;
  logic [3:0] bit_index_q;  // 15 is the start bit, 0 to 7 are data, and 8 is the stop bit or idle.
  logic [3:0] byte_index_q;  // 15 is the header, 0 to 3 are the word, and 4 to 7 the checksum.

  wire is_stop_bit = bit_index_q[3] && !bit_index_q[0];
  wire in_header = byte_index_q[3], in_checksum = byte_index_q[3:2] == 2'b01;
  wire byte_end = tick_q && is_stop_bit;
  wire message_end = byte_end && byte_index_q == 4'd7;

  wire error_pending = failed && !error_sent_q;
  wire has_message = identity_pending_q || error_pending || credit_pending || m_axis_tvalid;
  wire [1:0] kind_d = identity_pending_q ? IDENTITY
      : error_pending ? ERROR : !credit_pending && m_axis_tvalid ? WORD : CREDIT;
  assign credit_sent = message_end && kind_d == CREDIT;

  wire [5:0] flags = kind_q == WORD ? {4'b0, m_axis_tuser, m_axis_tlast}
      : kind_q == IDENTITY ? nonce : '0;
  wire [7:0] header = {flags, kind_q};
  wire [4:0] word_index = {byte_index_q[1:0], bit_index_q[2:0]};
  wire word_bit = kind_q == WORD ? m_axis_tdata[word_index] : BUILD_ID[word_index];
  wire checksum_bit;
  wire data_bit = in_header ? header[bit_index_q[2:0]] : in_checksum ? checksum_bit : word_bit;

  // uart_tx changes once for each bit, a cycle after the tick, and the checksum is taken from it.
  logic line_valid_q;
  tritflow_crc32 crc (
      .clk, .clear(in_header && kind_q == IDENTITY && bit_index_q[3] && !is_stop_bit),
      .step(tick_q && !bit_index_q[3]), .rotate(in_checksum), .data_bit(uart_tx), .checksum_bit);

  always_ff @(posedge clk) begin
    {tick_q, phase_q} <= {1'b0, phase_q} + (PHASE_WIDTH + 1)'(PHASE_STEP);
    line_valid_q      <= tick_q;
    if (line_valid_q) uart_tx <= bit_index_q[3] ? is_stop_bit : data_bit;
    m_axis_tready <= byte_end && byte_index_q == 4'd3 && kind_q == WORD;
    core_reset    <= rst || kind_q == IDENTITY;

    if (tick_q && !is_stop_bit) bit_index_q <= bit_index_q + 1'b1;
    if (byte_end && !message_end) {bit_index_q, byte_index_q} <= {4'd15, byte_index_q + 1'b1};
    if (message_end) begin
      if (has_message) {bit_index_q, byte_index_q} <= '1;
      kind_q             <= kind_d;
      identity_pending_q <= 1'b0;
      error_sent_q       <= failed && !identity_pending_q;
    end
    if (restart) identity_pending_q <= 1'b1;
    if (rst) begin
      {tick_q, phase_q}           <= '0;
      {bit_index_q, byte_index_q} <= {4'd8, 4'd7};
      uart_tx                     <= 1'b1;
    end
  end
endmodule

`default_nettype wire
