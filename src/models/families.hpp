// The graph function of each family of models.
#pragma once

#include "models/source.hpp"

namespace opweld {

Values define_bert(const ModelSource& model);
Values define_distilbert(const ModelSource& model);
Values define_resnet(const ModelSource& model);
/// And XLM-RoBERTa.
Values define_roberta(const ModelSource& model);
Values define_vit(const ModelSource& model);

}  // namespace opweld
