"""Draws the example's frames. Each scene is a function of time, with a lamp that is green for part of every round."""

from PIL import Image, ImageDraw, ImageFilter

FRAME_SIZE = (480, 320)
ROUND_SECONDS, GREEN_WINDOW_SECONDS = 16, (8, 14)
LAMP_POSITION = (440, 36)
WALL, WOOD, BLACK = "#e9e4d8", "#b98a56", "#222222"
RED, BLUE, YELLOW, GREEN = "#d42a2a", "#2a5bd4", "#f2cf1d", "#20b04b"


def is_green(timestamp):
    return GREEN_WINDOW_SECONDS[0] <= timestamp % ROUND_SECONDS < GREEN_WINDOW_SECONDS[1]


def draw_room(timestamp=None, floor_y=230):
    """Return an image of an empty room and its `ImageDraw`. The lamp is drawn only if `timestamp` is given."""
    image = Image.new("RGB", FRAME_SIZE, WALL)
    canvas = ImageDraw.Draw(image)
    canvas.rectangle((0, floor_y, *FRAME_SIZE), WOOD)
    if timestamp is not None:
        canvas.line((LAMP_POSITION[0], 0, *LAMP_POSITION), BLACK, 3)
        canvas.circle(LAMP_POSITION, 18, GREEN if is_green(timestamp) else "#888888", BLACK, 2)
    return image, canvas


def draw_bowls(timestamp, clear_indices=()):
    """Draw bowls of cherries, lemons and peas beside a jug. Bowls whose index is not in `clear_indices` are blurred."""
    image, canvas = draw_room(timestamp, floor_y=70)
    for x, colour, radius in [(75, RED, 9), (205, YELLOW, 15), (335, GREEN, 5)]:
        canvas.circle((x, 170), 50, "white", BLACK, 3)
        step = 2 * radius + 2
        for dx in range(-3 * step, 3 * step + 1, step):
            for dy in range(-3 * step, 3 * step + 1, step):
                if (dx * dx + dy * dy) ** 0.5 + radius < 48:
                    canvas.circle((x + dx, 170 + dy), radius, colour, BLACK)
    canvas.arc((440, 145, 476, 190), 270, 90, BLUE, 6)
    canvas.polygon([(400, 120), (458, 120), (458, 215), (412, 215), (412, 138)], BLUE, BLACK)
    if is_green(timestamp):
        canvas.line((335, 315, 335, 255), "#cccccc", 8)
        canvas.ellipse((321, 228, 349, 268), "#cccccc", BLACK)
    for index, x in enumerate((75, 205, 335)):
        if index not in clear_indices:
            box = (x - 54, 116, x + 54, 224)
            image.paste(image.crop(box).convert("L").filter(ImageFilter.GaussianBlur(20)), box)
    return image


def draw_crate(timestamp, view="front"):
    """Draw an open crate. Only the `top` view shows the ball inside."""
    image, canvas = draw_room(timestamp, floor_y=0 if view == "top" else 230)
    left, right = (180, 300) if view == "side" else (130, 350)
    canvas.rectangle((left, 110, right, 260), "#7a4e22", BLACK, 3)
    if view == "top":
        canvas.rectangle((left + 12, 122, right - 12, 248), "#3d2711")
        canvas.circle((240, 185), 42, RED, BLACK, 2)
    else:
        for y in (147, 185, 222):
            canvas.line((left, y, right, y), BLACK, 2)
    return image


def draw_toy(canvas, name, x, y):
    if name == "ball":
        canvas.circle((x, y - 30), 30, RED, BLACK, 2)
    elif name == "cube":
        canvas.rectangle((x - 30, y - 60, x + 30, y), BLUE, BLACK, 2)
    else:
        canvas.polygon([(x - 32, y), (x + 32, y), (x, y - 70)], YELLOW, BLACK)


def draw_toys(timestamp, names=("cube", "cone", "ball")):
    """Draw a row of toys, in reverse order while the lamp is green."""
    image, canvas = draw_room(timestamp)
    for position, name in enumerate(names[::-1] if timestamp is not None and is_green(timestamp) else names, 1):
        draw_toy(canvas, name, position * FRAME_SIZE[0] // (len(names) + 1), 240)
    return image


def draw_hopping_toys(timestamp, demonstration=False):
    """Draw a cube that hops and a ball that rolls while the lamp is green, or for `demonstration` a hopping cone."""
    image, canvas = draw_room(None if demonstration else timestamp)
    moving = (demonstration or is_green(timestamp)) and int(timestamp) % 2
    draw_toy(canvas, "cone" if demonstration else "cube", 140, 240 - 90 * moving)
    if not demonstration:
        draw_toy(canvas, "ball", 300 + 70 * moving, 240)
    return image


def draw_people(timestamp):
    """Draw two people with the same hat. The person in blue raises a hand while the lamp is green."""
    image, canvas = draw_room(timestamp, floor_y=270)
    for x, shirt in [(150, RED), (310, BLUE)]:
        canvas.line([(x - 14, 290), (x - 10, 200), (x + 10, 200), (x + 14, 290)], BLACK, 14)
        canvas.line((x - 26, 135, x - 48, 200), shirt, 12)
        canvas.line((x + 26, 135, x + 52, 70 if shirt == BLUE and is_green(timestamp) else 200), shirt, 12)
        canvas.rectangle((x - 28, 125, x + 28, 212), shirt)
        canvas.circle((x, 100), 25, "#e2b48c", BLACK)
        canvas.rectangle((x - 20, 48, x + 20, 80), BLACK)
        canvas.line((x - 36, 82, x + 36, 82), BLACK, 6)
    return image


def draw_car(timestamp):
    """Draw a blue car with a yellow suitcase on its roof, beside a tree."""
    image, canvas = draw_room(timestamp)
    canvas.rectangle((48, 150, 66, 240), "#6b4420")
    canvas.circle((57, 120), 45, "#2e7d32")
    canvas.polygon(
        [(130, 245), (130, 195), (180, 190), (210, 145), (320, 145), (355, 190), (410, 200), (410, 245)], BLUE
    )
    canvas.polygon([(195, 190), (217, 155), (314, 155), (340, 190)], "#cfe8ff")
    canvas.rounded_rectangle((228, 100, 304, 144), 6, YELLOW, BLACK, 2)
    canvas.rectangle((254, 90, 278, 101), None, BLACK, 3)
    for x in (190, 350):
        canvas.circle((x, 248), 24, BLACK)
    return image


def draw_mug(index, timestamp=None):
    """Draw mug `index`: 0 plain blue, 1 striped blue, 2 plain white. All have the same shape and a handle."""
    image, canvas = draw_room(timestamp)
    colour = "white" if index == 2 else BLUE
    canvas.arc((250, 130, 340, 220), 270, 90, BLACK, 12)
    canvas.rectangle((170, 100, 296, 250), colour, BLACK, 3)
    for y in range(118, 245, 30) if index == 1 else ():
        canvas.rectangle((173, y, 293, y + 10), "white")
    return image


def draw_chair(index, timestamp=None):
    """Draw chair `index`: 0 brown, 1 brown with armrests, 2 black. All have four legs and a solid back."""
    image, canvas = draw_room(timestamp, floor_y=260)
    colour = BLACK if index == 2 else "#7a4218"
    canvas.rectangle((195, 60, 285, 180), colour)
    canvas.polygon([(195, 180), (285, 180), (305, 208), (175, 208)], colour, "black")
    for x, foot in [(181, 295), (299, 295), (203, 272), (277, 272)]:
        canvas.line((x, 205, x, foot), colour, 10)
    for back, front in [(195, 165), (285, 315)] if index == 1 else ():
        canvas.line([(back, 128), (front, 148), (front + (240 - front) // 6, 206)], colour, 12, "curve")
    return image


def make_item_sequence(draw):
    """Return a scene that shows three items in sequence, reaching the last when the lamp turns green."""
    return lambda timestamp: draw(min(2, int(timestamp % ROUND_SECONDS) // 4), timestamp)
