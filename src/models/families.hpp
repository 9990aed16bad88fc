// The graph function of each family of models.
#pragma once

#include "models/source.hpp"

namespace opweld {

Values define_bert(const ModelSource& model);
Values define_distilbert(const ModelSource& model);
Values define_electra(const ModelSource& model);
Values define_mpnet(const ModelSource& model);
Values define_resnet(const ModelSource& model);
/// And XLM-RoBERTa and CamemBERT.
Values define_roberta(const ModelSource& model);
Values define_vit(const ModelSource& model);

}  // namespace opweld
