#include "compat/stored_model.hpp"

#include "io/fs/file_system.hpp"

namespace dalle {

std::string model_kind(config::Task task) {
  return task == config::Task::train_vae ? "vae" : task == config::Task::train_clip ? "clip" : "dalle";
}

bool StoredModel::is_foreign() const { return checkpoint.has_attribute(stored::kForeign); }

bool StoredModel::carries_vae() const {
  if (const io::ModelView* view = checkpoint.view()) return static_cast<bool>(view->vae);
  return io::path_exists(checkpoint.folder() / stored::kVaeFolder);
}

}  // namespace dalle
