// The host link: carries AXI-Stream packets over a UART. docs/host-link.md defines the protocol.
//
// Only packets with a correct checksum reach s_axis. A beat of m_axis is accepted once it has been
// sent, at least 180 cycles after it becomes valid. `core_reset` is high at `rst`, and for at least
// 360 cycles after it and after each RESTART from the host.
`default_nettype none

module tritflow_link #(
    parameter int          PHASE_WIDTH    = 2,
    parameter int          PHASE_STEP     = 1,
    parameter int          SLOT_COUNT     = 64,
    parameter int          BYTES_PER_BEAT = 1,
    parameter logic [31:0] BUILD_ID       = '0
) (
    input  wire                        clk,
    input  wire                        rst,
    input  wire                        uart_rx,
    output wire                        uart_tx,
    output wire                        core_reset,
    output wire [8*BYTES_PER_BEAT-1:0] s_axis_tdata,
    output wire                        s_axis_tvalid,
    input  wire                        s_axis_tready,
    output wire                        s_axis_tlast,
    input  wire [                31:0] m_axis_tdata,
    input  wire                        m_axis_tvalid,
    output wire                        m_axis_tready,
    input  wire                        m_axis_tlast,
    input  wire                        m_axis_tuser
);
  /* verilator lint_off GENUNNAMED */
  if (PHASE_WIDTH < 2 || PHASE_WIDTH > 30) $error("PHASE_WIDTH must be from 2 to 30");
  if (PHASE_STEP < 1 || PHASE_STEP > 2 ** PHASE_WIDTH / 4)
    $error("PHASE_STEP must be from 1 to 2 ** PHASE_WIDTH / 4");
  if (SLOT_COUNT < 2 || SLOT_COUNT != 2 ** $clog2(SLOT_COUNT))
    $error("SLOT_COUNT must be a power of two, at least 2");
  if (BYTES_PER_BEAT != 2 ** $clog2(BYTES_PER_BEAT))
    $error("BYTES_PER_BEAT must be a power of two");
  /* verilator lint_on GENUNNAMED */

  wire bit_valid, bit_value, byte_valid, write, commit, restart, failed;
  wire token_valid, pop, pop_packet, credit_pending, credit_sent;
  wire [7:0] data;
  wire [8:0] in_token, out_token;

  tritflow_uart_receiver #(.PHASE_WIDTH(PHASE_WIDTH), .PHASE_STEP(PHASE_STEP)) uart_receiver (
      .clk, .rst, .uart_rx, .bit_valid, .bit_value, .byte_valid, .data);
  tritflow_link_receiver receiver (
      .clk, .rst, .bit_valid, .bit_value, .byte_valid, .data,
      .token_valid(write), .token(in_token), .commit, .restart, .failed);
  tritflow_packet_buffer #(.SLOT_COUNT(SLOT_COUNT)) buffer (
      .clk, .rst(core_reset), .write, .in_token, .commit,
      .out_valid(token_valid), .out_token, .pop, .pop_packet);
  tritflow_token_decoder #(.BYTES_PER_BEAT(BYTES_PER_BEAT)) decoder (
      .clk, .rst(core_reset), .token_valid, .token(out_token), .pop, .pop_packet,
      .credit_pending, .credit_sent, .s_axis_tdata, .s_axis_tvalid, .s_axis_tready, .s_axis_tlast);
  tritflow_link_transmitter #(
      .PHASE_WIDTH(PHASE_WIDTH), .PHASE_STEP(PHASE_STEP), .BUILD_ID(BUILD_ID)
  ) transmitter (
      .clk, .rst, .restart, .nonce(data[7:2]), .failed, .credit_pending, .credit_sent,
      .m_axis_tdata, .m_axis_tvalid, .m_axis_tready, .m_axis_tlast, .m_axis_tuser,
      .core_reset, .uart_tx);
endmodule

`default_nettype wire
