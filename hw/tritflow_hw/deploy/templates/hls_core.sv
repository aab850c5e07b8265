// Adapts {{ project.top }}, which Vitis HLS synthesised from the hls4ml project, to Tritflow's ports.
//
// The block has {{ project.input.elements }} input and {{ project.output.elements }} output value(s) per beat, and no TLAST. The adapter
// deserializes the values, pads a truncated frame with arbitrary data, and frames the logits in the
// output stage. A frame starts only with a credit, which reserves buffer space for its logits.
`default_nettype none

module tritflow_core (
    input  wire        aclk,
    input  wire        aresetn,
    input  wire [{{ "%2d" % (word_width - 1) }}:0] s_axis_tdata,
    input  wire        s_axis_tvalid,
    output wire        s_axis_tready,
    input  wire        s_axis_tlast,
    output wire [31:0] m_axis_tdata,
    output wire        m_axis_tvalid,
    input  wire        m_axis_tready,
    output wire        m_axis_tlast
);
  localparam int FRAME_LENGTH = {{ frame_length }};
  localparam int OUTPUTS = {{ outputs }};
  localparam int MAX_FRAMES = {{ frames }};
  localparam int IN_LANES = {{ project.input.elements }};
  localparam int IN_STRIDE = {{ project.input.stride }};
  localparam int IN_WIDTH = {{ project.input.width }};
  localparam int OUT_LANES = {{ project.output.elements }};
  localparam int OUT_STRIDE = {{ project.output.stride }};
  localparam int OUT_WIDTH = {{ project.output.width }};
  localparam int LOGIT_BITS = {{ project.output.bits }};
  localparam int LOGIT_BASE = {{ "-(2 ** (LOGIT_BITS - 1))" if project.output.signed else 0 }};
  localparam int CREDIT_BITS = $clog2(MAX_FRAMES + 1);

  wire clk = aclk;
  logic rst;
  always_ff @(posedge clk) rst <= !aresetn;

  logic [CREDIT_BITS-1:0] credits_q;
  logic in_frame_q, padding_q, in_valid_q;
  logic [IN_LANES*IN_STRIDE-1:0] in_data_q;
  wire in_ready, beat_ends, frame_ends, frame_retired;

  wire in_slot_free = !in_valid_q || in_ready;
  assign s_axis_tready = !rst && in_slot_free && !padding_q && (in_frame_q || credits_q != 0);
  wire step = padding_q ? in_slot_free : s_axis_tvalid && s_axis_tready;
  wire frame_starts = step && !in_frame_q;

  /* verilator lint_off UNUSEDSIGNAL */
  wire signed [{{ word_width }}:0] saturated;
  /* verilator lint_on UNUSEDSIGNAL */
  tritflow_input_saturator #(
      .WIDTH({{ word_width }}), .MIN_VALUE({{ quantiser.low }}), .MAX_VALUE({{ quantiser.high }}), .BIPOLAR(1'b{{ quantiser.bipolar | int }})
  ) saturate (.in_word(s_axis_tdata), .value(saturated));
  wire [IN_STRIDE-1:0] value = IN_STRIDE'(saturated);

  always_ff @(posedge clk) begin
    if (step) begin
      in_data_q  <= (IN_LANES * IN_STRIDE)'({value, in_data_q} >> IN_STRIDE);
      in_frame_q <= !frame_ends;
      padding_q  <= !frame_ends && (padding_q || s_axis_tlast);
    end
    if (in_slot_free) in_valid_q <= step && beat_ends;
    credits_q <= credits_q + CREDIT_BITS'(frame_retired) - CREDIT_BITS'(frame_starts);
    if (rst) begin
      {in_frame_q, padding_q, in_valid_q} <= '0;
      credits_q <= CREDIT_BITS'(MAX_FRAMES);
    end
  end

{% if "ap_start" in project.control %}
  // ap_start is high only while a frame is pending. Tied high, it would restart a pipelined loop,
  // which then stalls on its empty input with the previous frame's last results inside (UG1448).
  logic [CREDIT_BITS:0] pending_frames_q;
  wire ap_ready;
  wire ap_start = pending_frames_q != 0;
  always_ff @(posedge clk) begin
    pending_frames_q <= pending_frames_q + (CREDIT_BITS + 1)'(frame_starts)
        - (CREDIT_BITS + 1)'(ap_start && ap_ready);
    if (rst) pending_frames_q <= '0;
  end

{% endif %}
  /* verilator lint_off UNUSEDSIGNAL */
  wire [OUT_WIDTH-1:0] out_data;
  /* verilator lint_on UNUSEDSIGNAL */
  wire [(OUT_LANES > 1 ? $clog2(OUT_LANES) : 1)-1:0] out_lane;
  wire out_valid, out_ready;

  /* verilator lint_off PINCONNECTEMPTY */
  tritflow_counter #(.COUNT(IN_LANES)) in_lane_counter (
      .clk, .rst, .step, .index(), .last(beat_ends), .last_d());
  tritflow_counter #(.COUNT(FRAME_LENGTH)) value_counter (
      .clk, .rst, .step, .index(), .last(frame_ends), .last_d());
  tritflow_counter #(.COUNT(OUT_LANES)) out_lane_counter (
      .clk, .rst, .step(out_valid), .index(out_lane), .last(out_ready), .last_d());

  {{ project.top }} network (
      .ap_clk(clk),
      .ap_rst_n(!rst),
{% for port, value in project.control.items() %}
      .{{ port }}({{ value }}),
{% endfor %}
      .{{ project.input.name }}_TDATA(IN_WIDTH'(in_data_q)),
      .{{ project.input.name }}_TVALID(in_valid_q),
      .{{ project.input.name }}_TREADY(in_ready),
      .{{ project.output.name }}_TDATA(out_data),
      .{{ project.output.name }}_TVALID(out_valid),
      .{{ project.output.name }}_TREADY(out_ready));
  /* verilator lint_on PINCONNECTEMPTY */

  logic [LOGIT_BITS-1:0] code_q;
  always_ff @(posedge clk)
    code_q <= out_data[out_lane*OUT_STRIDE+:LOGIT_BITS] ^ LOGIT_BITS'(LOGIT_BASE);

  tritflow_output_port #(.WIDTH(LOGIT_BITS), .OFFSET(LOGIT_BASE),
      .LOGIT_COUNT(OUTPUTS), .MAX_FRAMES(MAX_FRAMES), .PLANE_COUNT({{ plane_count }})) logits (
      .clk, .aresetn, .in_valid(out_valid), .in_data(code_q),
      .frame_status_valid(step && frame_ends), .frame_status_last(padding_q || s_axis_tlast),
      .frame_status_dropped(padding_q), .frame_retired,
      .m_axis_tdata, .m_axis_tvalid, .m_axis_tready, .m_axis_tlast);
endmodule

`default_nettype wire
