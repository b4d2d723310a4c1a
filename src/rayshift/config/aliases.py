"""Other names of the training settings: former keys, and the terms of other GAN code bases."""

from collections.abc import Sequence

# Key in checkpoint format 1 -> current key. `checkpoint.migration` applies it to stored runs.
RENAMED_KEYS = {
    "balance": "yaw_balance",
    "protocol.batch": "evaluation.batch_size",
    "protocol.dino": "evaluation.dino_model",
    "protocol.dino_size": "evaluation.dino_resolution",
    "protocol.identity": "evaluation.identity_model",
    "protocol.inception": "evaluation.inception_weights",
    "protocol.samples": "evaluation.num_samples",
    "protocol.seed": "evaluation.seed",
    "recipe.augment_kimg": "recipe.ada_kimg",
    "recipe.average_decay": "recipe.ema_decay",
    "recipe.average_kimg": "recipe.ema_kimg",
    "recipe.average_ramp": "recipe.ema_rampup",
    "recipe.blur_kimg": "recipe.blur_fade_kimg",
    "recipe.critic_rate": "recipe.feature_discriminator_lr",
    "recipe.critic_weight": "recipe.feature_discriminator_weight",
    "recipe.min_scale": "recipe.min_patch_scale",
    "recipe.mixing": "recipe.style_mixing_prob",
    "recipe.new_weights": "recipe.new_channel_init",
    "recipe.noise_steps": "recipe.density_noise_steps",
    "recipe.path_interval": "recipe.pl_interval",
    "recipe.path_weight": "recipe.pl_weight",
    "recipe.reframed": "recipe.reframe_fraction",
    "recipe.scale_anneal": "recipe.patch_scale_anneal",
}

# Term -> the keys that it may mean. These are only suggested in errors, never accepted.
SYNONYMS = {
    term: keys
    for terms, keys in [
        (("lr", "learning_rate"), ("recipe.generator_rate", "recipe.discriminator_rate")),
        (("glr", "g_lr", "lr_g", "generator_lr"), ("recipe.generator_rate",)),
        (("dlr", "d_lr", "lr_d", "discriminator_lr"), ("recipe.discriminator_rate",)),
        (
            ("lr_decay", "lr_schedule"),
            ("recipe.decay_start", "recipe.decay_kimg", "recipe.halve_at"),
        ),
        (("gamma", "r1", "reg_param"), ("recipe.r1_gamma", "recipe.r1_weight")),
        (("d_reg_interval",), ("recipe.r1_interval",)),
        (("g_reg_interval",), ("recipe.pl_interval",)),
        (("ema",), ("recipe.ema_kimg", "recipe.ema_decay")),
        (("aug", "ada", "augmentation"), ("recipe.augment",)),
        (("p", "augment_p"), ("recipe.augment_start",)),
        (("target", "ada_target"), ("recipe.augment_target",)),
        (
            ("feature_discriminator", "vision_aided", "critic"),
            ("recipe.critic_size", "recipe.dino_size"),
        ),
        (("freezed", "freeze_layers"), ("recipe.freeze_blocks",)),
        (("batch_size",), ("batch",)),
        (("batch_gpu", "gradient_accumulation"), ("micro_batch",)),
        (("total_kimg", "epochs", "iterations"), ("kimg",)),
        (("snap", "tick"), ("save_kimg", "save_minutes")),
        (("xflip", "hflip", "flip"), ("mirror",)),
        (("fp32", "fp16", "bf16", "amp", "dtype"), ("precision",)),
        (("resolution", "img_resolution", "imsize"), ("generator.size",)),
        (("cond",), ("generator.conditioning",)),
        (("cbase",), ("generator.channel_base", "discriminator.channel_base")),
        (("cmax",), ("generator.channel_max", "discriminator.channel_max")),
        (("channels",), ("generator.widths", "discriminator.widths")),
        (("map_depth",), ("generator.mapping_layers",)),
        (("mbstd_group", "mbstd_group_size"), ("discriminator.group_size",)),
        (("n_samples", "samples_per_ray"), ("generator.samples",)),
        (("fov",), ("rig.focal",)),
        (("azimuth",), ("rig.yaw",)),
        (("elevation",), ("rig.pitch",)),
    ]
    for term in terms
}


def find_keys_by_meaning(unknown_key: str, known_keys: Sequence[str]) -> list[str]:
    """Return those of `known_keys` that `unknown_key` probably stands for.

    The first of these that matches is used: a renamed key, a synonym, the same field in another
    section, a section's own keys, and a renamed key whose section was omitted.
    """
    key = unknown_key.lower().replace("-", "_")
    field_name = key.rpartition(".")[2]
    suffix = f".{field_name}"
    for candidates in (
        [new for old, new in RENAMED_KEYS.items() if old == key],
        SYNONYMS.get(field_name, ()),
        [known for known in known_keys if f".{known}".endswith(suffix)],
        [known for known in known_keys if known.startswith(f"{key}.")][:1],
        [new for old, new in RENAMED_KEYS.items() if old.endswith(suffix)],
    ):
        if matches := [candidate for candidate in candidates if candidate in known_keys]:
            return matches
    return []
