#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "compat/importing.hpp"
#include "config/settings.hpp"

/// The small files that lie beside a CLIP's weights: Hugging Face's config.json and preprocessor_config.json,
/// open_clip_config.json, and the tokenizer's.
namespace dalle {

/// transformers takes this end id for none, and then reads a caption at its highest id.
constexpr std::int64_t kUnsetEndId = 2;

/// Whether the folder has a config.json that describes a CLIP, or an open_clip_config.json.
bool describes_clip(const std::filesystem::path& folder);

/// These add what the tensors' shapes do not tell, as far as the folder's files do.
void read_hugging_face_description(const std::filesystem::path& folder, SettingValues& values);
void read_hugging_face_config(const std::string& text, SettingValues& values);
void read_open_clip_description(const std::filesystem::path& folder, SettingValues& values);

/// The folder's tokenizer, serialised. Nothing if it has none, or one that cannot be that of a model with
/// so many ids.
std::optional<std::string> read_tokenizer_beside(const std::filesystem::path& folder,
                                                 std::int64_t vocabulary);

/// config.json and preprocessor_config.json, by name, for the full settings of OpenAI's network.
std::map<std::string, std::string> hugging_face_description(const config::Settings& settings);

}  // namespace dalle
