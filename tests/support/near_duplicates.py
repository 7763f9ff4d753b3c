"""Edits that produce a near-duplicate. Each transform takes an RGB image and a random generator."""

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

QUARTER_ROTATIONS = (
    Image.Transpose.ROTATE_90,
    Image.Transpose.ROTATE_180,
    Image.Transpose.ROTATE_270,
)


def crop_margins(image, margins):
    """Remove the (left, top, right, bottom) `margins`, which are fractions of the image's size."""
    left, top, right, bottom = scale_box(margins, image).round().astype(int).tolist()
    return image.crop((left, top, image.width - right, image.height - bottom))


def scale_box(fractions, image):
    """Convert (left, top, right, bottom) from fractions of the size of `image` to pixels."""
    return np.multiply(fractions, (image.width, image.height, image.width, image.height))


def choose_option(options, rng):
    return options[rng.integers(len(options))]


def rotate_slightly(image, rng):
    angle = rng.choice([-1, 1]) * rng.uniform(0.5, 3)
    fill_colour = choose_option(("black", "white"), rng)
    expand = choose_option((False, True), rng)
    return image.rotate(angle, Image.Resampling.BICUBIC, expand, fillcolor=fill_colour)


def add_border(image, rng):
    border_width = max(2, round(rng.uniform(0.01, 0.1) * min(image.size)))
    return ImageOps.expand(image, border_width, choose_option(("black", "white", "grey"), rng))


def add_watermark(image, rng):
    width, height = image.size
    overlay = Image.new("RGBA", image.size)
    draw = ImageDraw.Draw(overlay)
    small_font = ImageFont.load_default(max(6, min(width, height) // 16))
    match choose_option(("corner text", "caption bar", "translucent text"), rng):
        case "corner text":
            draw.text((0.97 * width, 0.97 * height), "(c) Archive 2026", "white", small_font, "rd")
        case "caption bar":
            draw.rectangle((0, 0.92 * height, width, height), "black")
            draw.text((0.03 * width, 0.96 * height), "stock photo 1234", "white", small_font, "lm")
        case "translucent text":
            large_font = ImageFont.load_default(max(8, min(width // 6, height // 3)))
            draw.text((width / 2, height / 2), "SAMPLE", (255, 255, 255, 110), large_font, "mm")
            overlay = overlay.rotate(rng.choice([0, 30]))
    return Image.alpha_composite(image.convert("RGBA"), overlay).convert("RGB")


def retouch_image(image, rng):
    match choose_option(("autocontrast", "gamma", "enhance", "sepia", "blemishes"), rng):
        case "autocontrast":
            return ImageOps.autocontrast(image, cutoff=1)
        case "gamma":
            gamma = rng.choice([0.65, 1.5])
            return image.point(lambda level: round(255 * (level / 255) ** gamma))
        case "enhance":
            enhanced = ImageEnhance.Color(ImageEnhance.Contrast(image).enhance(1.3)).enhance(1.6)
            return enhanced.filter(ImageFilter.UnsharpMask(3))
        case "sepia":
            return ImageOps.colorize(image.convert("L"), "#201000", "#fff0d0")
        case "blemishes":
            return blur_ellipses(image, rng.uniform(0, 0.97, (6, 2)), size=0.03, blur_radius=12)


def blur_central_patch(image, rng):
    return blur_ellipses(image, [rng.uniform(0.2, 0.7, 2)], size=0.12, blur_radius=25)


def blur_ellipses(image, corners, size, blur_radius):
    """Blur an ellipse at each top left corner. `corners` and `size` are fractions of the image."""
    mask = Image.new("L", image.size)
    for corner in corners:
        ImageDraw.Draw(mask).ellipse(scale_box([*corner, *(corner + size)], image).tolist(), 255)
    return Image.composite(image.filter(ImageFilter.BoxBlur(blur_radius)), image, mask)


def simulate_burst_frame(image, rng):
    """Shift the view by up to 4%, and change the exposure by up to 5%."""
    shift = (rng.uniform(-0.04, 0.04, 2) * image.size).tolist()
    shifted = image.rotate(rng.uniform(-0.5, 0.5), Image.Resampling.BICUBIC, translate=shift)
    return ImageEnhance.Brightness(crop_margins(shifted, [0.045] * 4)).enhance(
        rng.uniform(0.95, 1.05)
    )


NEAR_DUPLICATE_TRANSFORMS = {
    "halved": lambda image, _: image.reduce(2),
    "enlarged": lambda image, _: image.resize((image.width * 3 // 2, image.height * 3 // 2)),
    "stretched": lambda image, _: image.resize((256, 256)),
    "greyscale": lambda image, _: image.convert("L"),
    "mirrored": lambda image, _: ImageOps.mirror(image),
    "rotated by quarters": lambda image, rng: image.transpose(
        choose_option(QUARTER_ROTATIONS, rng)
    ),
    "rotated slightly": rotate_slightly,
    "cropped": lambda image, rng: crop_margins(image, rng.uniform(0, 0.1, 4)),
    "cropped by 10% or 0": lambda image, rng: crop_margins(image, 0.1 * rng.integers(2, size=4)),
    "cropped by 10%": lambda image, _: crop_margins(image, [0.1] * 4),
    "bordered": add_border,
    "watermarked": add_watermark,
    "retouched": retouch_image,
    "burst": simulate_burst_frame,
}
