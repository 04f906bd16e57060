// The edges of autograd's graph, which tiles follow and redirect.
#pragma once
#include "rerun.h"

namespace tch_checkpoint {

using Edge = torch::autograd::Edge;

uint64_t next_node_number();
std::unique_ptr<Edge> gradient_edge(const RawTensor &tensor);
size_t node_id(const Edge &edge);
uint32_t input_number(const Edge &edge);
bool is_made_since(const Edge &edge, uint64_t number);
bool takes_fp16(const Edge &edge);
bool refuses_selection(const Edge &edge);
RawTensor *leaf_of(const Edge &edge);
size_t next_count(const Edge &edge);
std::unique_ptr<Edge> next_edge(const Edge &edge, size_t index);
void set_next_edge(const Edge &edge, size_t index, const Edge &next);
void cut_next_edge(const Edge &edge, size_t index);
RawTensor *gradient_example(const Edge &edge);
void lead_to(const RawTensor &tensor, const Edge &edge);

std::unique_ptr<TensorList> gradients_of(const RawTensor &output, const RawTensor &gradient,
                                         const TensorList &inputs, bool creates_graph);
bool keeps_graph();
bool exchange_autocast_cache(bool enabled);

} // namespace tch_checkpoint
