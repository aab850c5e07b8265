// Decodes the host's packets into tokens, and commits each packet whose checksum is correct.
//
// A token is a data byte or, with bit 8 set, a command that followed an escape byte. The four
// bytes after END are the CRC-32 of all other bytes since RESTART, so a lost, repeated or reordered
// packet fails too. After a failure nothing is committed until the next RESTART.
`default_nettype none

module tritflow_link_receiver (
    input  wire        clk,
    input  wire        rst,
    input  wire        bit_valid,
    input  wire        bit_value,
    input  wire        byte_valid,
    input  wire  [7:0] data,
    output logic       token_valid,
    output wire  [8:0] token,
    output logic       commit,
    output logic       restart,
    output logic       failed
);
  localparam logic [7:0] ESCAPE = 8'hA5;
  localparam logic [1:0] END = 2'd0, LITERAL = ESCAPE[1:0], RESTART = 2'd2;

  logic escaped_q, is_command_q, in_checksum_q;
  logic [1:0] checksum_index_q;
  wire checksum_bit;
  wire is_escape = !in_checksum_q && !escaped_q && data == ESCAPE;
  wire checksum_end = byte_valid && &checksum_index_q;
  assign token = {is_command_q, data};

  tritflow_crc32 crc (
      .clk, .clear(restart), .step(bit_valid), .rotate(in_checksum_q), .data_bit(bit_value),
      .checksum_bit);

  always_ff @(posedge clk) begin
    token_valid  <= byte_valid && !in_checksum_q && !is_escape;
    is_command_q <= escaped_q && data[1:0] != LITERAL;
    commit       <= checksum_end && !failed;
    restart      <= rst || (byte_valid && escaped_q && data[1:0] == RESTART);
    if (byte_valid) escaped_q <= is_escape;
    if (byte_valid && escaped_q && data[1:0] == END) in_checksum_q <= 1'b1;
    if (byte_valid && in_checksum_q) checksum_index_q <= checksum_index_q + 1'b1;
    if (checksum_end) in_checksum_q <= 1'b0;
    if (bit_valid && in_checksum_q && bit_value != checksum_bit) failed <= 1'b1;
    if (restart) {escaped_q, in_checksum_q, checksum_index_q, failed} <= '0;
  end
endmodule

`default_nettype wire
