#pragma once

#include <map>
#include <optional>
#include <string>

#include "compat/export_record.hpp"
#include "compat/importing.hpp"
#include "compat/stored_model.hpp"
#include "data/text/text_tokenizer.hpp"

/// The files in which other programs keep a CLIP model.
namespace dalle {

std::optional<io::ModelView> import_clip(const ModelSource& source);

/// The dictionary that an exported .pt holds. The exporter adds the key "dalle_hpc".
io::PythonValue clip_for_torch(const StoredModel& clip);

/// The only weights that transformers reads in a folder.
constexpr const char* kTransformersWeights = "model.safetensors";

/// A CLIP of OpenAI's network, read into a view, as transformers computes the same embeddings from it.
StoredModel for_transformers(StoredModel clip);

/// The files, by name, that transformers needs beside those weights. `tokenizer` may be null.
std::map<std::string, std::string> files_for_transformers(const config::Settings& settings,
                                                          const data::TextTokenizer* tokenizer);

/// Those that lie beside an export whose record does not list them.
std::map<std::string, std::string> unlisted_files_beside(const ModelRecord& clip);

}  // namespace dalle
