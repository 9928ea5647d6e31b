static double nearest_turn(double angle, double near, double period)
{
    return period > 0 ? angle - period * rint((angle - near) / period) : angle;
}
