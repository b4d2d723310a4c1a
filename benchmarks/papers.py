"""Test the claims of the Ray Conditioning and GRAF papers, for the results in the docs.

    python benchmarks/papers.py FACES.zip WORK [--minutes 2.5] [--size 32] [--identity NET.onnx]

It trains the models and computes the results that the directory WORK does not have yet, and
writes results.json and some image grids there.
"""

import json

import light_field
import torch
from PIL import Image
from train_baselines import create_parser, train_baselines

import rayshift
from rayshift import Camera, seeded_z
from rayshift.config.evaluation import DEFAULT_DINO_MODEL
from rayshift.core.trajectories import build_trajectory
from rayshift.data.toy_cars import make_toy_car
from rayshift.media.image_grid import make_image_grid
from rayshift.media.images import quantize, tensor_to_pil, write_image
from rayshift.metrics.distances import compute_frechet_distance
from rayshift.metrics.faces import compute_embeddings, compute_identity_similarity
from rayshift.ops.batching import get_batch_slices
from rayshift.ops.resample import resize_images
from rayshift.perception.faces import detect_largest_faces
from rayshift.perception.features import load_dino_extractor
from rayshift.perception.identity import FaceEmbedder

NUM_SAMPLES = 400
DINO_RESOLUTION = 112
NUM_LATENTS = 64
BATCH_SIZE = 16
CELL_SIZE = (128, 128)

NUM_REGRESSION_LATENTS = 600
LATENT_STEP_DEGREES = 10  # applied in both directions
NUM_IDENTITY_LATENTS = 24
IDENTITY_YAWS = (-75, -60, -45, -30, -15, 15, 30, 45, 60, 75)
IDENTITY_TRANSLATIONS = {
    "0.1 right": (0.1, 0, 0),
    "0.3 right": (0.3, 0, 0),
    "0.5 back": (0, 0, 0.5),
}
NUM_LAYER_LATENTS = 16
LAYER_YAWS = (-30, -15, 0, 15, 30)
NUM_ORBIT_FRAMES = 180
NUM_ORBIT_VIDEOS = 2
ORBIT_PITCH = 25
NUM_GRID_VIEWS = 6


def evaluate_model(model, data, groups, **options):
    """Return the value of each metric, without those by yaw band."""
    results = rayshift.evaluate(
        model, data, metrics=groups, samples=NUM_SAMPLES, dino_size=DINO_RESOLUTION, **options
    )
    return {
        name: round(metric["value"], 4)
        for name, metric in results["metrics"].items()
        if "@" not in name
    }


def get_latents(model, count=NUM_LATENTS):
    return model.latent(seeded_z(range(count), model.z_dim))


def render_in_batches(model, latents, camera, resolution=None):
    camera = camera.expand(len(latents))
    batches = get_batch_slices(len(latents), BATCH_SIZE)
    return torch.cat([model(latents[batch], camera[batch], resolution).rgb for batch in batches])


def measure_frontal_yaws(model, latents):
    """Return the head's yaw [N] in the frontal view, in degrees, NaN where no face is found."""
    faces = detect_largest_faces(quantize(render_in_batches(model, latents, model.rig.camera())))
    return torch.tensor([torch.nan if face is None else face.yaw for face in faces])


def measure_latent_pose_direction(unconditional_model, conditioned_model):
    """Find a yaw direction in W, as InterFaceGAN does, and measure how far it turns each model.

    The step is scaled to turn the unconditional model by 2 * LATENT_STEP_DEGREES.
    """
    latents = get_latents(unconditional_model, NUM_REGRESSION_LATENTS)
    yaws = measure_frontal_yaws(unconditional_model, latents)
    has_face = yaws.isfinite()
    w, yaws = latents[has_face, 0], yaws[has_face]
    w, yaws = w - w.mean(0), yaws - yaws.mean()
    step = LATENT_STEP_DEGREES * w.T @ yaws / yaws.square().sum()

    def measure_yaw_change(model):
        latents = get_latents(model)
        forward_yaws = measure_frontal_yaws(model, latents + step)
        return float((forward_yaws - measure_frontal_yaws(model, latents - step)).nanmean())

    return {
        "unconditional": measure_yaw_change(unconditional_model),
        "ray-conditioned": measure_yaw_change(conditioned_model),
    }


def measure_identity_by_camera(model, embedder):
    """Compare other views with the frontal one. A view without any detected face gives None."""
    frontal_camera = model.rig.camera()
    cameras = {f"yaw {yaw}": model.rig.camera(yaw) for yaw in IDENTITY_YAWS}
    for name, translation in IDENTITY_TRANSLATIONS.items():
        pose = frontal_camera.pose.clone()
        pose[0, :3, 3] += torch.tensor(translation)
        cameras[name] = Camera(pose, frontal_camera.intrinsics)
    latents = get_latents(model, NUM_IDENTITY_LATENTS)

    def embed_view(camera):
        return compute_embeddings(embedder, quantize(render_in_batches(model, latents, camera)))

    frontal_embeddings = embed_view(frontal_camera)
    results = dict.fromkeys(cameras)
    for name, camera in cameras.items():
        embeddings = embed_view(camera)
        if any(embedding is not None for embedding in embeddings):
            cosine, distance, count = compute_identity_similarity(frontal_embeddings, embeddings)
            results[name] = (cosine.value, distance.value, count)
    return results


def measure_disentanglement(model):
    """Measure how much swapping the shape or appearance code changes the silhouette and color."""
    camera = model.rig.camera(yaw=40, pitch=25)
    latents = get_latents(model)
    other_latents = latents.roll(1, 0)
    swapped_latents = {
        "shape": model.mix(other_latents, latents),
        "appearance": model.mix(latents, other_latents),
    }

    def compute_mean_color(frame):
        """Return the object's mean color [N, 3], relative to the white background."""
        return (frame.rgb - 1).sum((2, 3)) / frame.opacity.sum((2, 3)) / 2

    reference = model(latents, camera)
    results = {}
    for code, swapped in swapped_latents.items():
        frame = model(swapped, camera)
        opacity_change = (frame.opacity - reference.opacity).abs().sum() / reference.opacity.sum()
        color_change = (compute_mean_color(frame) - compute_mean_color(reference)).abs().mean()
        results[code] = {"silhouette": float(opacity_change), "color": float(color_change)}
    return results


def measure_resolution_generalization(model, count=200):
    """Compare rendering above the training resolution with upsampling, by Fréchet distance."""
    extractor = load_dino_extractor(DEFAULT_DINO_MODEL, 2 * DINO_RESOLUTION, torch.device("cpu"))

    def extract_features(images):
        batches = images.split(BATCH_SIZE)
        return torch.cat([extractor.extract_features(quantize(batch)) for batch in batches])

    latents = get_latents(model, count)
    cameras = model.rig.sample_cameras(count, torch.Generator().manual_seed(0))
    native_images = render_in_batches(model, latents, cameras)
    results = {}
    for resolution in (model.size, 2 * model.size, 4 * model.size):
        cars = map(make_toy_car, range(count))
        reals = torch.cat([car.render(camera, resolution).rgb for car, camera in cars])
        real_features = extract_features(reals)
        fakes = {"upsampled": resize_images(native_images, resolution)}
        if resolution > model.size:
            fakes["rendered"] = render_in_batches(model, latents, cameras, resolution)
        results[resolution] = {
            method: compute_frechet_distance(extract_features(images), real_features)
            for method, images in fakes.items()
        }
    return results


def measure_pose_variance_by_layer(model, output_path):
    """Return the fraction of each block's feature variance that the camera explains.

    It also writes a grid of the first three principal components of one sample's features.
    """
    feature_maps = []
    hooks = [
        block.conv1.register_forward_hook(lambda _, __, output: feature_maps.append(output))
        for block in model.synthesis.blocks
    ]
    num_views = len(LAYER_YAWS)
    latents = get_latents(model, NUM_LAYER_LATENTS).repeat_interleave(num_views, 0)
    images = model(latents, model.rig.camera(LAYER_YAWS * NUM_LAYER_LATENTS)).rgb
    for hook in hooks:
        hook.remove()

    cells, fractions = [], {}
    for feature_map in feature_maps:
        features = feature_map.unflatten(0, (NUM_LAYER_LATENTS, num_views))
        view_variance = features.var(1, correction=0).mean()
        total_variance = features.var((0, 1), correction=0).mean()
        fractions[features.shape[-1]] = float(view_variance / total_variance)
        centered = features[0].movedim(1, -1) - features[0].mean((0, 2, 3))
        components = torch.linalg.svd(centered.flatten(0, 2), full_matrices=False).Vh[:3]
        colors = (centered @ components.T).movedim(-1, 1)
        for rgb in colors / colors.std() / 2:
            cells.append(tensor_to_pil(rgb).resize(CELL_SIZE, Image.Resampling.NEAREST))
    for rgb in images[:num_views]:
        cells.append(tensor_to_pil(rgb).resize(CELL_SIZE, Image.Resampling.BICUBIC))
    row_labels = [*(f"{resolution} px" for resolution in fractions), "image"]
    column_labels = [f"yaw {yaw}°" for yaw in LAYER_YAWS]
    write_image(make_image_grid(cells, num_views, row_labels, column_labels), output_path)
    return fractions


def measure_flicker(videos):
    """Divide the second temporal difference of videos [T, 3, R, R] by the first.

    Smooth motion gives a small ratio.
    """
    first_difference = sum(video.diff(1, dim=0).abs().mean() for video in videos)
    second_difference = sum(video.diff(2, dim=0).abs().mean() for video in videos)
    return float(second_difference / first_difference)


def measure_model_flicker(model, orbit):
    latents = get_latents(model, NUM_ORBIT_VIDEOS)
    return measure_flicker([model(latent, orbit).rgb for latent in latents.split(1)])


def measure_ground_truth_flicker(orbit, resolution):
    videos = []
    for index in range(NUM_ORBIT_VIDEOS):
        car, _ = make_toy_car(index)
        frames = [car.render(orbit[frame], resolution).rgb for frame in range(len(orbit))]
        videos.append(torch.cat(frames))
    return measure_flicker(videos)


def evaluate_snapshots(run_directory, data):
    snapshots = sorted((run_directory / "snapshots").iterdir())
    return {path.stem: evaluate_model(path, data, ["dino"])["dino_fd"] for path in snapshots}


def load_car_models(work_directory, resolution, minutes):
    light_field_path = work_directory / "light-field.pt"
    if not light_field_path.exists():
        torch.save(light_field.fit_light_field(resolution, minutes).state_dict(), light_field_path)
    models = {
        name: rayshift.load(work_directory / f"cars-{name}")
        for name in ("2d", "rays", "rays3", "triplane")
    }
    # GRAF's first snapshot has been trained for as long as the other models.
    models["graf"] = rayshift.load(min((work_directory / "cars-graf/snapshots").iterdir()))
    models["light field"] = light_field.LightField(resolution)
    models["light field"].load_state_dict(torch.load(light_field_path))
    return models


def write_model_comparison(models, orbit, output_path):
    """Write one row per model: views of one sample, or several samples if it has no camera."""
    cameras = orbit[:: len(orbit) // NUM_GRID_VIEWS]
    cells = []
    for model in models.values():
        latents = get_latents(model, 1 if model.needs_camera else NUM_GRID_VIEWS)
        cells.extend(map(tensor_to_pil, model(latents, cameras).rgb))
    write_image(make_image_grid(cells, NUM_GRID_VIEWS, list(models)), output_path)


def run_benchmark(faces, work, minutes, size, device, identity):
    train_baselines(faces, work, minutes, size, device)
    cars, results_path = work / "cars.zip", work / "results.json"
    car_models = load_car_models(work, size, minutes)
    results = json.loads(results_path.read_text()) if results_path.exists() else {}
    torch.set_grad_enabled(False)

    def load_model(name):
        return rayshift.load(work / name)

    def record_result(name, function, *arguments, **options):
        if name not in results:
            results[name] = function(*arguments, **options)
            results_path.write_text(json.dumps(results, indent=1))
        print(name, json.dumps(results[name]), flush=True)

    for name in ("faces-rays", "faces-released"):
        groups = ["dino", "identity", "pose"]
        record_result(name, evaluate_model, load_model(name), faces, groups, identity=identity)

    orbit = build_trajectory(car_models["graf"].rig, "rotation", NUM_ORBIT_FRAMES, 0, ORBIT_PITCH)
    for name, model in car_models.items():
        groups = ["dino", "triangulation", "chamfer"]
        record_result(f"cars {name}", evaluate_model, model, cars, groups)
        if model.needs_camera:
            record_result(f"flicker {name}", measure_model_flicker, model, orbit)
    write_model_comparison(car_models, orbit, work / "baselines.jpg")
    record_result("flicker of true cars", measure_ground_truth_flicker, orbit, size)

    face_models = load_model("faces-2d"), load_model("faces-rays")
    record_result("pose direction", measure_latent_pose_direction, *face_models)
    for name in ("cars-graf", "cars-triplane"):
        record_result(f"{name} by kimg", evaluate_snapshots, work / name, cars)
        record_result(f"{name} disentanglement", measure_disentanglement, load_model(name))
    graf = load_model("cars-graf")
    record_result("beyond the training size", measure_resolution_generalization, graf)

    bundled_model, embedder = rayshift.load("faces-64"), FaceEmbedder(identity)
    record_result("identity by camera", measure_identity_by_camera, bundled_model, embedder)
    layers_path = work / "layers.jpg"
    record_result("pose by layer", measure_pose_variance_by_layer, bundled_model, layers_path)


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--identity", help="ONNX face embedding network (default: ArcFace)")
    run_benchmark(**vars(parser.parse_args()))
