// Valid requests, from a fuzzer's choices and from what the server has answered before.

#pragma once

#include <vector>

#include "gradwire/ir/builder.h"
#include "gradwire/v1/service.pb.h"
#include "tests/fuzz/choices.h"

namespace gradwire::fuzz {

v1::CompileRequest MakeCompile(Choices& choices, const ir::Limits& limits);
v1::ExplainRequest MakeExplain(Choices& choices, const v1::CompileResponse& kernel);

// The dataset has the columns that `kernel` reads.
std::vector<v1::UploadRequest> MakeUpload(Choices& choices, const v1::CompileResponse& kernel);
v1::RenewRequest MakeRenew(Choices& choices, const v1::DatasetInfo& dataset);
v1::ReleaseRequest MakeRelease(Choices& choices, const v1::DatasetInfo& dataset);
v1::DeriveRequest MakeDerive(Choices& choices, const v1::CompileResponse& kernel,
                             const v1::DatasetInfo& dataset);

// Over `dataset`, or over batches if it is null.
std::vector<v1::EvaluateRequest> MakeEvaluate(Choices& choices, const v1::CompileResponse& kernel,
                                              const v1::DatasetInfo* dataset);
v1::Term MakeTerm(Choices& choices, const v1::CompileResponse& kernel,
                  const v1::DatasetInfo& dataset);
v1::EvaluateLikelihoodRequest MakeEvaluateLikelihood(Choices& choices,
                                                     const v1::CompileResponse& kernel,
                                                     const v1::DatasetInfo& dataset);
// The header.
v1::FitRequest MakeFit(Choices& choices, const v1::CompileResponse& kernel,
                       const v1::DatasetInfo& dataset);
// Of the right shape, with any numbers.
v1::RelayedSums MakeRelayedSums(Choices& choices,
                                const google::protobuf::RepeatedPtrField<v1::Term>& wanted);

}  // namespace gradwire::fuzz
