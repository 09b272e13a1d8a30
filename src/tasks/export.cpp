#include "tasks/export.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.hpp"
#include "data/text_tokenizer.hpp"
#include "io/file.hpp"
#include "io/file_system.hpp"
#include "io/tensor_files/flat_files.hpp"
#include "io/tensor_files/torch_file.hpp"
#include "tasks/find_tokenizer.hpp"
#include "tasks/format.hpp"
#include "tasks/formats/clip_files.hpp"
#include "tasks/formats/dalle_pytorch_export.hpp"
#include "tasks/formats/export_record.hpp"
#include "tasks/image_tokenizer.hpp"

namespace dalle::tasks {
namespace {

namespace fs = std::filesystem;
using config::Task;
using io::PythonValue;
using Format = io::TensorFile::Format;

/// How the attributes start that only say where a run stands.
constexpr auto kOfTheRun =
    std::to_array<std::string_view>({"data_", "format_version", "inherited_", "last_step", "loss_scale",
                                     "optimizer_", "plateau_", "ranks", "skipped_", "updates"});

Format format_for(const fs::path& output) {
  if (output.filename() == io::kCheckpointIndexName)
    throw InputError(output.string() + ": that name is kept for checkpoints; choose another");
  if (output.extension() == ".h5") return Format::hdf5;
  if (output.extension() == ".safetensors") return Format::safetensors;
  if (output.extension() == ".pt") return Format::torch_zip;
  throw InputError(output.string() +
                   ": the name must end in .h5, .safetensors or .pt, which chooses the format");
}

[[noreturn]] void refuse_existing(const fs::path& path) {
  throw InputError(path.string() + " exists; choose another name, or add --overwrite");
}

/// A file that takes its name only once it is whole, and is removed otherwise.
class PendingFile {
 public:
  PendingFile(fs::path name, bool overwrite)
      : name_(std::move(name)),
        path_(name_.string() + ".partial-" + std::to_string(::getpid())),
        overwrite_(overwrite) {
    try {
      io::create_folder(name_.parent_path());
      const io::File probe(path_, io::File::Mode::kCreate);
    } catch (const FileSystemError&) {
      throw;
    } catch (const Error& error) {
      throw InputError(error.what());
    }
  }
  ~PendingFile() { ::unlink(path_.c_str()); }
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;

  const fs::path& path() const { return path_; }

  void publish() const {
    io::sync_path(path_);
    // Unlike a rename, a link fails if the name was taken meanwhile. Some file systems have no links.
    if (!overwrite_ && ::link(path_.c_str(), name_.c_str()) == 0)
      return io::sync_path(fs::absolute(name_).parent_path());
    if (!overwrite_ && io::link_status_of(name_).exists()) refuse_existing(name_);
    io::rename_durably(path_, name_);
  }

 private:
  fs::path name_;
  fs::path path_;
  bool overwrite_;
};

ModelRecord record_of(const StoredModel& model) {
  ModelRecord record{model.checkpoint.contents().attributes, model.checkpoint.contents().texts};
  std::erase_if(record.attributes, [](const auto& entry) {
    const double* real = std::get_if<double>(&entry.second);
    return (real != nullptr && !std::isfinite(*real)) ||
           std::ranges::any_of(kOfTheRun,
                               [&](std::string_view start) { return entry.first.starts_with(start); });
  });
  return record;
}

/// As a view, which gives the same TensorViews each time, so that a .pt stores them once.
StoredModel read_checked(StoredModel model) {
  if (model.checkpoint.view() != nullptr) {
    model.checkpoint.verify();
    return model;
  }
  const io::CheckpointContents& contents = model.checkpoint.contents();
  return {io::CheckpointReader(io::ModelView{.path = model.name(),
                                             .attributes = contents.attributes,
                                             .texts = contents.texts,
                                             .tensors = model.checkpoint.tensors("")}),
          std::move(model.settings)};
}

void check_vae_suits(const StoredModel& vae, const StoredModel& dalle) {
  if (vae.settings.task() != Task::train_vae) throw InputError("--vae: " + vae.name() + " is not a VAE");
  const auto describe = [](int64_t rows, int64_t columns, int64_t codes) {
    return std::to_string(rows) + "x" + std::to_string(columns) + " of " + std::to_string(codes) + " codes";
  };
  const int64_t rows = dalle.settings.integer("model.image_rows");
  // A pretrained VAE takes pictures of any size.
  const int64_t side =
      vae.checkpoint.has_attribute(stored::kArchitecture)
          ? rows
          : vae.settings.integer("data.image_size") >> vae.settings.integer("model.num_layers");
  const std::string made = describe(side, side, vae.settings.integer("model.num_tokens"));
  const std::string needed = describe(rows, dalle.settings.integer("model.image_columns"),
                                      dalle.settings.integer("model.num_image_tokens"));
  if (made != needed)
    throw InputError("--vae: " + vae.name() + " makes " + made + ", but " + dalle.name() + " has " + needed);
  if (dalle.checkpoint.has_attribute(stored::kVaeFingerprint) &&
      dalle.checkpoint.string(stored::kVaeFingerprint) != vae_fingerprint(vae))
    throw InputError("--vae: " + vae.name() + " is not the VAE that " + dalle.name() + " was trained with");
}

class Export {
 public:
  Export(const fs::path& model, ExportOptions options)
      : options_(std::move(options)), model_(read_model(model, options_.vae_config)) {
    if (model_.settings.task() == Task::train_dalle) find_vae();
    if (!options_.vae.empty() && !vae_)
      throw InputError("--vae: " + model_.name() + " is not a DALL-E model");
    model_ = read_checked(std::move(model_));
    record_.model = record_of(model_);
    if (vae_) record_.vae = record_of(*vae_);
    if (model_.settings.task() != Task::train_vae) find_tokenizer();
  }

  std::vector<std::string> write(const fs::path& output, Format format) {
    const std::function<void(const fs::path&)> write_to =
        format == Format::torch_zip ? torch_writer() : flat_writer(format);
    std::erase_if(files_beside_, [&](const auto& file) {
      const fs::path path = output.parent_path() / file.first;
      if (!io::path_exists(path)) return false;
      if (io::read_file(path) == file.second) return true;
      if (!options_.overwrite) refuse_existing(path);
      return false;
    });
    const PendingFile pending(output, options_.overwrite);
    write_to(pending.path());
    std::string written =
        "wrote " + output.string() + " (" + format_bytes(io::status_of(pending.path()).size) + ")";
    for (const auto& [name, bytes] : files_beside_) {
      io::replace_file(output.parent_path() / name, bytes);
      written += ", " + name;
    }
    pending.publish();
    notes_.insert(notes_.begin(), written);
    return notes_;
  }

 private:
  void find_vae() {
    if (options_.vae.empty()) {
      if (model_.carries_vae()) vae_ = read_checked(read_carried_vae(model_, options_.vae_config));
      if (!vae_)
        notes_.emplace_back(
            "it has no VAE: add one with --vae, or generate will need vae.path, and DALLE-pytorch "
            "strict=False");
      return;
    }
    if (model_.carries_vae())
      throw InputError("--vae: " + model_.name() + " carries its VAE; leave the flag out");
    vae_ = read_checked(read_model(options_.vae, options_.vae_config));
    check_vae_suits(*vae_, model_);
  }

  void find_tokenizer() {
    const bool carried = model_.checkpoint.has_text(stored::kTextTokenizer);
    if (options_.tokenizer.empty()) {
      if (!carried)
        notes_.emplace_back(
            "it has no text tokenizer: add one with --tokenizer, or name it in text.tokenizer each time");
      return;
    }
    if (carried)
      throw InputError("--tokenizer: " + model_.name() + " carries its tokenizer; leave the flag out");
    const std::string text = tokenizer_text(options_.tokenizer);
    if (text.empty())
      throw InputError("--tokenizer: " + options_.tokenizer.string() + " holds no text tokenizer");
    const auto tokenizer = data::load_tokenizer(text, options_.tokenizer.string());
    if (const int64_t room = model_.settings.integer("model.num_text_tokens");
        tokenizer->vocabulary_size() > room) {
      throw InputError("--tokenizer: " + options_.tokenizer.string() + " has " +
                       std::to_string(tokenizer->vocabulary_size()) + " ids, but " + model_.name() +
                       " has room for " + std::to_string(room));
    }
    record_.model.texts[stored::kTextTokenizer] = tokenizer->serialize();
  }

  PythonValue torch_dictionary() {
    if (model_.settings.task() == Task::train_vae) return vae_for_torch(model_);
    if (model_.settings.task() == Task::train_clip) return clip_for_torch(model_);
    if (!model_.settings.flag("model.rotary_emb") && !options_.dotted_axial_names)
      notes_.emplace_back(
          "its tensor names suit axial-positional-embedding before 0.3; for later ones, add "
          "--dotted-axial-names");
    if (vae_ && vae_->checkpoint.has_attribute(stored::kArchitecture) &&
        vae_->checkpoint.string(stored::kArchitecture) == stored::kVqgan)
      notes_.emplace_back(
          "it leaves out the VQGAN's training losses: for DALLE-pytorch, put lossconfig: {target: "
          "torch.nn.Identity} in the YAML file");
    return dalle_for_torch(model_, vae_, options_.dotted_axial_names);
  }

  std::function<void(const fs::path&)> torch_writer() {
    record_.own_names = false;
    PythonValue::Entries own{{exported::kRecord, record_.to_json()}};
    if (vae_)
      own.emplace_back(exported::kVae, PythonValue::state_dict(vae_->checkpoint.tensors(stored::kWeights)));
    PythonValue::Entries entries = torch_dictionary().entries();
    entries.emplace_back(exported::kKey, PythonValue::dict(std::move(own)));
    return [root = PythonValue::dict(std::move(entries))](const fs::path& path) {
      io::write_torch_file(path, root);
    };
  }

  io::TensorMap flat_tensors(Format format) {
    if (model_.settings.task() == Task::train_clip && format == Format::safetensors) {
      if (std::optional<PublishedLayout> layout = clip_for_safetensors(model_)) {
        record_.own_names = false;
        files_beside_ = std::move(layout->files_beside);
        return std::move(layout->tensors);
      }
    }
    const TensorPrefixes prefixes = prefixes_in(format);
    io::TensorMap tensors = io::with_prefix(model_.checkpoint.tensors(stored::kWeights), prefixes.model);
    if (vae_) tensors.merge(io::with_prefix(vae_->checkpoint.tensors(stored::kWeights), prefixes.vae));
    return tensors;
  }

  std::function<void(const fs::path&)> flat_writer(Format format) {
    return [this, format, tensors = flat_tensors(format)](const fs::path& path) {
      const std::string record = record_.to_json();
      // Hugging Face's loaders ask for "format".
      const io::Metadata metadata{{"format", "pt"},
                                  {exported::kKey, record},
                                  {exported::kChecksum, export_checksum(record, tensors)}};
      if (format == Format::safetensors) return io::write_safetensors(path, tensors, metadata);
      io::Attributes attributes = record_.model.attributes;
      attributes["format_version"] = exported::kFormatVersion;
      io::write_hdf5_tensors(path, tensors, metadata, attributes, record_.model.texts);
    };
  }

  ExportOptions options_;
  StoredModel model_;
  std::optional<StoredModel> vae_;
  ExportRecord record_;
  std::map<std::string, std::string> files_beside_;
  std::vector<std::string> notes_;
};

}  // namespace

void check_export_name(const fs::path& output) {
  format_for(output);
  if (io::is_folder(output)) throw InputError(output.string() + " is a folder; name a file");
}

std::vector<std::string> export_model(const fs::path& model, const fs::path& output,
                                      const ExportOptions& options) {
  check_export_name(output);
  if (!options.overwrite && io::link_status_of(output).exists()) refuse_existing(output);
  return Export(model, options).write(output, format_for(output));
}

}  // namespace dalle::tasks
